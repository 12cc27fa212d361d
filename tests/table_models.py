"""A table model with random weights, so that its tables overlap as much as they can."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist import Model, fit
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk
from fsauc_dist.model.support import Support
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.table import Table
from fsauc_dist.training.effects import described

ORIGINS = ["ATL", "BOS", "DEN", "JFK", "<b>LAX</b>"]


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
    encoding, batch = Encoding(tables), Batch(pa.RecordBatch.from_pandas(frame), "the journeys")
    rows = encoding.encode(batch).sparse.sum(axis=0).astype(np.float32)
    w = np.random.default_rng(0).normal(0.2, 0.3, encoding.terms)
    linear = fit(frame[["distance", "y"]], solver="exact", refine=0)
    training = replace(linear.training, options=linear.training.options | {"terms": "tables"})
    model = Model(encoding, w, -3.0, linear.labels, training, Support(rows, rows, []))
    places, nowhere = np.arange(len(frame)), np.zeros(len(frame), bool)
    chunk = Chunk(batch, frame.y.to_numpy() == 1, np.ones(len(frame)), places, places, nowhere, {})
    return described(model, [chunk])
