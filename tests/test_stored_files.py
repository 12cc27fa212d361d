"""Files of every released format version must keep opening, so none is ever written again.

After raising a version, `python -m tests.test_stored_files` adds the files that are missing.
"""

import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.data.features import FEATURES
from fsauc_dist.model import model_file
from fsauc_dist.training import checkpoint
from tests.interrupted import fit_watched

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = FIXTURES / "synthetic.parquet"  # Has a column for each type of feature.
OPTIONS = {"passes": 4, "knots": 3, "hash_bits": 8, "streams": 2, "validation": 0.2}


def count_events(**options):
    events = Counter()
    model = fit_watched(pd.read_parquet(ROWS), lambda at, _: events.update([at]), **options)
    return model, events


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
def test_a_stored_model_gives_its_stored_scores(version):
    model = fsauc_dist.load(FIXTURES / f"model-{version}.json")
    features = [*model.encoding.dense, *model.encoding.sparse]
    assert {type(feature).__name__ for feature in features} == set(FEATURES)
    scores = model.decision_function(pd.read_parquet(ROWS))
    np.testing.assert_allclose(scores, np.load(FIXTURES / f"scores-{version}.npy"), atol=1e-9)
    assert model.history.rows.sum() == OPTIONS["passes"] * model.training.rows
    assert model.history.validation_auc.notna().all()


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
def test_a_stored_checkpoint_resumes(tmp_path, version):
    folder = shutil.copytree(FIXTURES / f"checkpoint-{version}", tmp_path / "run")
    resumed, events = count_events(checkpoint=folder, **OPTIONS)
    fresh, all_events = count_events(**OPTIONS)
    assert 0 < events["training"] < all_events["training"] and "statistics" not in events
    np.testing.assert_allclose(resumed.w, fresh.w, atol=1e-3)


if __name__ == "__main__":
    rows, version = pd.read_parquet(ROWS), model_file.VERSION
    if not (path := FIXTURES / f"model-{version}.json").exists():
        model = fsauc_dist.fit(rows, **OPTIONS)
        model.save(path)
        np.save(FIXTURES / f"scores-{version}.npy", model.decision_function(rows))

    def stop(*point):
        if point == ("training", 3):
            raise KeyboardInterrupt

    if not (path := FIXTURES / f"checkpoint-{checkpoint.VERSION}").exists():
        checkpoint._WRITE_SHARE = 1
        with suppress(KeyboardInterrupt):
            fit_watched(rows, stop, checkpoint=path, **OPTIONS)
