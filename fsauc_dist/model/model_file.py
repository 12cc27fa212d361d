"""The saved model's format, which docs/formats.md describes."""

from __future__ import annotations

import hashlib
import json
import math
import zlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.labels import Labels
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.old_versions import upgraded
from fsauc_dist.model.record import Effect, Support, Training
from fsauc_dist.packing import pack, unpack
from fsauc_dist.terms.encoding import MAX_MODEL_TERMS, Encoding

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

FORMAT = "fsauc_dist.model"
VERSION = 4


def dumps(model: Model, card: dict[str, Any] | None = None) -> bytes:
    document = _document(model) | ({"card": card} if card else {})
    text = json.dumps(document, allow_nan=False)
    return f'{text[:-1]}, "checksum": "{_checksum(_values(text))}"}}\n'.encode()


def digest(model: Model) -> str:
    """Identifies all of a model but its times, which differ between identical fits."""
    document = _document(model)
    del document["training"]["seconds"]
    document["training"]["history"] = None
    return _checksum(_values(json.dumps(document)))


def _document(model: Model) -> dict[str, Any]:
    support, training = model.support, model.training
    used = np.flatnonzero(model.w if support is None else (model.w != 0) | (support.rows != 0))
    history = [{k: None if v != v else v for k, v in row.items()} for row in training.history]
    scoring = {
        "labels": asdict(model.labels),
        "encoding": model.encoding.to_dict(),
        "intercept": model.intercept,
        "terms": pack(np.diff(used, prepend=0), "<u4"),
        "coefficients": pack(model.w[used], "<f8"),
        "support": support
        and {
            "rows": pack(support.rows[used], "<f4"),
            "curvature": pack(support.curvature[used], "<f4"),
            "positives": None
            if support.positives is None
            else pack(support.positives[used], "<f4"),
            "rungs": support.rungs,
        },
        "pinned": model.pinned,
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "scoring": scoring,
        "training": asdict(training) | {"history": history},
        "distributions": model.distributions,
    }


def _terms(scoring: dict[str, Any]) -> tuple[Encoding, Array, Support | None]:
    encoding = Encoding.from_dict(scoring["encoding"])
    if encoding.terms > MAX_MODEL_TERMS:
        raise ValueError(f"it has {encoding.terms:,} terms, and the limit is {MAX_MODEL_TERMS:,}")
    used = np.cumsum(unpack(scoring["terms"], "<u4", encoding.terms), dtype=np.int64)

    def by_term(text: str, dtype: str) -> Array:
        values = np.zeros(encoding.terms, dtype)
        values[used] = unpack(text, dtype, len(used))
        return values

    support = None
    if stored := scoring["support"]:
        arrays = by_term(stored["rows"], "<f4"), by_term(stored["curvature"], "<f4")
        positives = stored["positives"] and by_term(stored["positives"], "<f4")
        support = Support(*arrays, stored["rungs"], positives)
    return encoding, by_term(scoring["coefficients"], "<f8"), support


def _values(text: str | bytes) -> dict[str, Any]:
    """What a checksum covers: the values and not the text, so that reformatting does no harm.

    Every number counts as a double, since other languages write 1.0 back as 1.
    """
    values = json.loads(text, parse_int=float, parse_float=lambda digits: float(digits) + 0.0)
    return {key: value for key, value in values.items() if key != "checksum"}


def _checksum(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def loads(content: bytes, place: str) -> tuple[tuple[Any, ...], dict[str, Any] | None]:
    """The fields of a `Model`, and the keywords of any card."""
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] > VERSION:
            raise FsaucError(
                f"The model {place} has format version {document['version']}, and this release "
                f"reads up to {VERSION}. Upgrade fsauc_dist."
            )
        # Versions up to 3 covered only the scoring part, as Python wrote it.
        covered = _values(content) if document["version"] > 3 else document["scoring"]
        if document["checksum"] != _checksum(covered):
            raise ValueError("its checksum does not match")
        document = upgraded(document)
        scoring, training = document["scoring"], document["training"]
        encoding, w, support = _terms(scoring)
        training["effects"] = [Effect(**effect) for effect in training["effects"]]
        training["history"] = [
            {name: math.nan if value is None else value for name, value in row.items()}
            for row in training["history"]
        ]
        return (
            encoding,
            w,
            scoring["intercept"],
            Labels(**scoring["labels"]),
            Training(**training),
            support,
            document["distributions"],
            scoring["pinned"],
        ), document.get("card")
    except FsaucError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, zlib.error) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        raise FsaucError(
            f"{place} is damaged, or is not an fsauc_dist model ({detail}). "
            "Restore it from a copy, or train again."
        ) from None
