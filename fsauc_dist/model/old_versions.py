"""The files of earlier releases, as today's would hold the same models."""

import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from fsauc_dist.model import lineage
from fsauc_dist.model.record import Support
from fsauc_dist.packing import pack
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Gap, Number
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import SparseVector, Vector

AXES: dict[str, Any] = {
    "Numbers": lambda columns, fills: map(Number, columns, fills),
    "Vector": lambda column, fills: [Vector(column, fills)],
    "Gaps": lambda columns: map(Gap, columns),
    "Levels": lambda column, levels, kind: [Levels(column, levels, kind)],
    "Hashed": lambda columns, bits: [Hashed(column, bits, True, "double") for column in columns],
    "SparseVector": lambda column, size: [SparseVector(column, size)],
    "Splines": lambda columns, fills, knots: map(Knots, columns, knots, fills),
}
Document = dict[str, Any]
# The release of format 3 pickled its own classes. These modules of it are gone, and each entry
# says what now stands for its classes. Every such pickle imports this module before it names one.
_PICKLED: dict[str, dict[str, type]] = {
    "model.support": {"Support": Support},
    "export.parts": {"NamedTable": SimpleNamespace},  # A card's cache, which is not used
}


def encoding(dense: list[list[Axis]], sparse: list[list[Axis]], entries: float) -> Encoding:
    """Each feature is its axes. A hashed one's columns share their terms."""
    axes = (pair for feature in (*dense, *sparse) for pair in enumerate(feature))
    return Encoding([Table((a,), k > 0 and isinstance(a, Hashed)) for k, a in axes], entries)


sys.modules |= {f"fsauc_dist.{old}": SimpleNamespace(**now) for old, now in _PICKLED.items()}  # type: ignore[misc]


def upgraded(document: Document) -> Document:
    for version, upgrade in (1, _from_1), (2, _from_2):
        if document["version"] <= version:
            document = upgrade(document)
    return document


def known_lineage(training: Mapping[str, Any]) -> list[lineage.Entry]:
    """All that a record without a lineage can tell."""
    action = "update" if training["kept"].startswith("tables updated") else "fit"
    entry = lineage.entry(
        action, digest=None, rows=training["rows"], times=None, options=training["options"]
    )
    return [entry | {"release": None}]


def _from_1(document: Document) -> Document:
    scoring = document["scoring"]
    dense, sparse = (
        [AXES[fields.pop("type")](**fields) for fields in scoring[group]]
        for group in ("dense", "sparse")
    )
    scoring = scoring | {
        "encoding": encoding(dense, sparse, scoring["entries"]).to_dict(),
        "steps": pack(np.diff(scoring["terms"], prepend=0), "<u4"),
        "coefficients": pack(scoring["coefficients"], "<f8"),
        "support": None,
    }
    return document | {"scoring": scoring, "distributions": None}


def _from_2(document: Document) -> Document:
    scoring, training = document["scoring"], document["training"]
    support = scoring["support"] and scoring["support"] | {"positives": None}
    return document | {
        "scoring": scoring | {"terms": scoring["steps"], "support": support, "pinned": {}},
        "training": training | {"lineage": known_lineage(training)},
    }
