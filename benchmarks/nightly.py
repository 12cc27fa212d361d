"""Sixty nights of drift and updates: `python -m benchmarks.nightly`

It needs a module `nights` on the path. Its `day(number, fault=None)` gives a day of a synthetic ad
log with the time `ts` and the label `clicked`, and its `FAULTS` names what can be planted in one.
"""

import warnings
from importlib import import_module

import numpy as np
import pandas as pd

import fsauc_dist

FIRST_DAYS, NIGHTS, REFIT_DAYS, DECAY = 14, 60, 30, 0.9
COMPARED = 40, 45, 50, 55, 60  # nights


def main() -> None:
    log = import_module("nights")

    def fitted(first: int, stop: int) -> fsauc_dist.Model:
        rows = pd.concat(map(log.day, range(first, stop)))
        return fsauc_dist.fit(rows, "clicked", terms="tables", time="ts")

    def night(model: fsauc_dist.Model, rows: pd.DataFrame) -> tuple[fsauc_dist.Model, bool]:
        """The updated model, and whether drift or the update raised an alarm."""
        flagged = fsauc_dist.drift(model, rows).flagged.any()
        updated = fsauc_dist.fit(rows, init=model, decay=DECAY)
        return updated, bool(flagged or updated.training.warnings)

    model, alarms, errors, cells = fitted(0, FIRST_DAYS), 0, [], {}
    for number in range(1, NIGHTS + 1):
        rows = log.day(day := FIRST_DAYS + number - 1)
        errors.append(abs(model.predict_proba(rows).mean() / rows.clicked.mean() - 1))
        if number in COMPARED:
            refit = fitted(day - REFIT_DAYS, day)
            behind = fsauc_dist.evaluate(refit, rows).auc - fsauc_dist.evaluate(model, rows).auc
            print(f"Night {number}: {behind:.4f} behind a refit", flush=True)
        model, alarm = night(model, rows)
        alarms, cells[number] = alarms + alarm, model.encoding.terms
    found = [name for name in log.FAULTS if night(model, log.day(day + 1, fault=name))[1]]
    print(f"Cells at night 60 over night 40: {cells[60] / cells[40]:.2f}")
    print(f"False alarms: {alarms}. Faults found, of {len(log.FAULTS)}: {', '.join(found)}")
    print(f"Mean error of predicted over observed: {np.mean(errors):.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fsauc_dist.FsaucWarning)
    main()
