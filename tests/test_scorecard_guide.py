import re

import pandas as pd

from tests.helpers import ROOT


def test_the_scorecard_guide_runs(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "heloc").symlink_to(shared / "heloc")
    text, found = (ROOT / "docs" / "scorecards.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), found)
    model, card, in_sql = found["model"], found["card"], found["in_sql"]
    assert len(card) == len(model.tables) - 1 <= 9 and found["result"].auc > 0.78
    assert found["edited"].lineage.action.tolist() == ["fit", "fit", "edit"]
    assert (
        "A01" in set(in_sql.reason_1_code) and "Selection" in (tmp_path / "report.html").read_text()
    )
    assert (in_sql.points == card.score(in_sql)).all()

    written = pd.read_parquet("points")
    assert written.reason_4.notna().any()
    columns = [*found["applications"]]
    pd.testing.assert_frame_equal(
        in_sql.sort_values(columns)[[*written]].reset_index(drop=True),
        written.loc[found["applications"].sort_values(columns).index].reset_index(drop=True),
        check_dtype=False,
    )
