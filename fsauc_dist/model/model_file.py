"""The saved model's format, which docs/formats.md describes."""

import hashlib
import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.labels import Labels
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.record import Effect, Training
from fsauc_dist.terms import version1
from fsauc_dist.terms.encoding import Encoding

FORMAT = "fsauc_dist.model"
VERSION = 2


def dumps(
    encoding: Encoding, w: Array, intercept: float, labels: Labels, training: Training
) -> bytes:
    terms = np.flatnonzero(w)
    history = [
        {k: None if math.isnan(v) else v for k, v in row.items()} for row in training.history
    ]
    scoring = {
        "labels": asdict(labels),
        "encoding": encoding.to_dict(),
        "intercept": intercept,
        "terms": terms.tolist(),
        "coefficients": w[terms].tolist(),
    }
    document = {
        "format": FORMAT,
        "version": VERSION,
        "checksum": _checksum(scoring),
        "scoring": scoring,
        "training": asdict(training) | {"history": history},
    }
    return (json.dumps(document, allow_nan=False) + "\n").encode()


def _checksum(scoring: dict[str, Any]) -> str:
    """Of the values and not the text, so that reformatting the file does no harm."""
    return hashlib.sha256(json.dumps(scoring, sort_keys=True).encode()).hexdigest()


def loads(content: bytes, place: str) -> tuple[Encoding, Array, float, Labels, Training]:
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] > VERSION:
            raise FsaucError(
                f"The model {place} has format version {document['version']}, and this release "
                f"reads up to {VERSION}. Upgrade fsauc_dist."
            )
        scoring, training = document["scoring"], document["training"]
        if document["checksum"] != _checksum(scoring):
            raise ValueError("its checksum does not match")
        if document["version"] == 1:
            dense, sparse = (
                [version1.AXES[fields.pop("type")](**fields) for fields in scoring[group]]
                for group in ("dense", "sparse")
            )
            encoding = version1.encoding(dense, sparse, scoring["entries"])
        else:
            encoding = Encoding.from_dict(scoring["encoding"])
        w = np.zeros(encoding.terms)
        w[scoring["terms"]] = scoring["coefficients"]
        training["effects"] = [Effect(**effect) for effect in training["effects"]]
        training["history"] = [
            {name: math.nan if value is None else value for name, value in row.items()}
            for row in training["history"]
        ]
        return encoding, w, scoring["intercept"], Labels(**scoring["labels"]), Training(**training)
    except FsaucError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        raise FsaucError(
            f"{place} is damaged, or is not an fsauc_dist model ({detail}). "
            "Restore it from a copy, or train again."
        ) from None
