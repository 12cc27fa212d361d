"""From columns to a model's terms: axes, tables over them, and the encoding that lists the tables.

Importing the kinds of axis here registers them, so that a stored model can name any of them.
"""

from fsauc_dist.terms import (  # noqa: F401
    calendar,
    groups,
    hashed,
    knots,
    levels,
    number,
    steps,
    vector,
)
