"""Table models with random weights, so that their tables overlap as much as they can."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist import Model, fit
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk
from fsauc_dist.model.record import Support
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from fsauc_dist.training.describe import described

ORIGINS = ["ATL", "BOS", "DEN", "JFK", "<b>LAX</b>"]
JOBS = ["clerk", "doctor", "nurse", None]
BRANCHES = ["007", "1-2", "=1+1", "Zürich", "東京", "NA", "TRUE", "a; b"]


def journeys(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    origin = rng.integers(0, 5, rows)
    minutes = pd.to_timedelta(rng.integers(0, 60 * 24 * 28, rows), "min")
    frame = pd.DataFrame(
        {
            "origin": np.array(ORIGINS)[origin],
            "carrier": np.array(["AA", "DL", "UA", None])[(origin + rng.integers(0, 2, rows)) % 4],
            "distance": rng.lognormal(6, 0.7, rows),
            "departure": pd.Timestamp("2024-03-01") + minutes,
        }
    )
    frame.loc[rng.random(rows) < 0.05, "distance"] = np.nan
    return frame.assign(y=(rng.random(rows) < 0.1 + 0.1 * origin).astype(int))


def odd_journeys():
    """With unseen levels and pairs, missing values, and numbers beyond the knots."""
    frame = journeys(2000, seed=1)
    frame["carrier"] = frame.carrier.to_numpy()[::-1]
    frame.loc[::7, "origin"], frame.loc[::11, "carrier"] = "SFO", "WN"
    frame.loc[::13, "departure"], frame.loc[::17, "distance"] = pd.NaT, 1e6
    return frame


def table_model(frame):
    origin = Levels("origin", ORIGINS, "text")
    carrier = Levels("carrier", ["AA", "DL", "UA", None], "text")
    knots, hours = [100.0, 200.0, 300.0, 450.0, 700.0, 1200.0, 2500.0], [*map(float, range(25))]
    distance, hour = Knots("distance", knots[::2]), Knots("departure", hours[::6], cycle="hour")
    singles = Knots("distance", knots), Knots("departure", hours, cycle="hour"), origin, carrier
    tables = [Table((axis,)) for axis in (*singles, Weekday("departure"))]
    tables += [Table((origin, hour)), Table((distance, hour)), Table((origin, carrier))]
    tables.append(Table((origin, carrier, distance)).keeping([0, 1, 5, 6, 10, 11, 15, 16, 17]))
    return by_hand(frame, tables, "tables")


def applications(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows).astype(float),
            "bureau": np.where(rng.random(rows) < 0.1, -9, rng.normal(600, 80, rows).round()),
            "job": rng.choice(np.array([*JOBS, "rare"], object), rows),
            "branch": rng.choice([*BRANCHES, "rare"], rows),
        }
    )
    frame.loc[rng.random(rows) < 0.05, "age"] = np.nan
    return frame.assign(y=(rng.random(rows) < np.where(frame.age < 35, 0.4, 0.15)).astype(int))


def step_model(frame):
    """Some rows have levels that it does not list, and two tables are over the same columns."""
    age, bureau = Steps("age", [25.0, 35.0, 50.0]), Steps("bureau", [550.0, 650.0], special=[-9.0])
    job, branch = Groups("job", JOBS, "text", [1, 0, 0, 2]), Levels("branch", BRANCHES, "text")
    tables = [Table((axis,)) for axis in (age, bureau, job, branch)]
    tables += [Table((age, job)), Table((Steps("age", [40.0]), job)).keeping([3, 4, 7])]
    return by_hand(frame, tables, "steps")


def by_hand(frame, tables, terms):
    encoding, batch = Encoding(tables), Batch(pa.RecordBatch.from_pandas(frame), "the test's rows")
    design, y = encoding.encode(batch).all_dense().dense, frame.y.to_numpy()
    rows, positives = design.sum(axis=1).astype(np.float32), (design @ y).astype(np.float32)
    rows[: encoding.measurements] = len(frame)
    w = np.random.default_rng(0).normal(0.2, 0.3, encoding.terms)
    for table, span in encoding.spans():
        if isinstance(table.axes[0], Offset):
            w[span] = 1
    linear = fit(frame[["y"]].assign(x=np.arange(len(frame)) % 7), solver="exact", refine=0)
    training = replace(linear.training, options=linear.training.options | {"terms": terms})
    rungs = [[([None] * len(table.smooth), 1.0)] for table in tables]
    support = Support(rows, rows, rungs, positives if terms == "steps" else None)
    model = Model(encoding, w, -3.0, linear.labels, training, support)
    places, nowhere = np.arange(len(frame)), np.zeros(len(frame), bool)
    return described(
        model, [Chunk(batch, y == 1, np.ones(len(frame)), places, places, nowhere, {})]
    )
