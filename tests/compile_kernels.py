"""Fills numba's cache. Otherwise every test process compiles the same kernels side by side."""

import warnings

from fsauc_dist import fit
from tests.helpers import mixed, numbers, shops

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for frame, options in (
        (numbers(), {}),
        (numbers().astype("float32"), {}),
        (mixed(users=3000), {"knots": 4}),
        (shops(2000), {"terms": "pairs"}),
    ):
        fit(frame, passes=1, **options).decision_function(frame)
