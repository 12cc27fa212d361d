"""A model made of tables: profile → shards → grow → stages → calibrate."""

from fsauc_dist.run.run import Run, Trained


def fit_tables(run: Run) -> Trained:
    raise NotImplementedError
