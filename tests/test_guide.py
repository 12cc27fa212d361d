import re

import numpy as np
import pytest

from tests.helpers import ROOT


@pytest.mark.cluster
def test_the_guide_runs(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flights").symlink_to(shared / "flights")
    text, found = (ROOT / "docs" / "guide.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), found)
    model, in_sql = found["model"], found["in_sql"]
    assert found["result"].auc > 0.82 and (tmp_path / "report.html").exists()
    np.testing.assert_allclose(in_sql.score, model.decision_function(in_sql), atol=1e-6)
    assert found["periods"].auc[1] > 0.7 and len(found["result"].segments) >= 4
    assert found["drifted"].psi["distance"] > 1
    assert found["comparison"].difference_interval[0] > 0
