"""A short table of facts, as text or for a notebook."""

import math
from collections import Counter, defaultdict
from html import escape
from typing import Any

from fsauc_dist.data.labels import Labels
from fsauc_dist.errors import listing, printable
from fsauc_dist.model.lineage import in_words
from fsauc_dist.model.parts import named_spans
from fsauc_dist.model.record import Training
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Number

Facts = list[tuple[str, str]]

_LINEAGE = 5  # entries shown
_ORDERS = {1: "one column", 2: "two", 3: "three", 4: "four", 5: "five"}


def as_text(facts: Facts) -> str:
    facts = [(printable(name), printable(value)) for name, value in facts]
    width = max(len(name) for name, _ in facts)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in facts)


def as_html(facts: Facts, caption: str) -> str:
    cell = 'style="text-align: left"'
    rows = (f"<tr><th {cell}>{escape(k)}</th><td {cell}>{escape(v)}</td></tr>" for k, v in facts)
    return f"<table><caption {cell}>{escape(caption)}</caption>{''.join(rows)}</table>"


def model_facts(
    encoding: Encoding, labels: Labels, training: Training, distributions: Any
) -> Facts:
    share = training.positives / training.rows
    facts = [
        (
            "Label",
            f"{labels.column}: {labels.positive!r} is positive, {labels.negative!r} negative",
        ),
        ("Rows", f"{training.rows:,}, of which {training.positives:,} ({share:.2%}) are positive"),
        ("Model", _kind(encoding, training)),
        ("Features", f"{len(encoding.columns):,} columns, {encoding.terms:,} terms"),
        *_left_out(training),
        ("Solver", f"{_solver(training)}, ridge {training.l2:.3g}"),
    ]
    if training.history and (gap := training.history[-1].get("gap", math.nan)) >= 0:
        facts.append(("Optimality gap", f"{gap:.2g} (of the square loss, before refinement)"))
    facts += [("Model kept", training.kept), ("Reads of the data", f"{training.reads:.3g}")]
    if total := sum(training.seconds.values()):
        long = (f"{name} {own:.3g} s" for name, own in training.seconds.items() if own > total / 20)
        facts.append(("Time", f"{total:,.1f} s: {', '.join(long)}"))
    if training.validation_auc is not None:
        held_out = f" ({training.held_out})" if training.held_out else ""
        facts.append(("Validation AUC", f"{training.validation_auc:.4f}{held_out}"))
    if training.validation_partial_auc is not None:
        limit = f"to a false-positive rate of {training.options['max_fpr']:g}"
        facts.append(("Validation partial AUC", f"{training.validation_partial_auc:.4f} {limit}"))
    facts.append(("Largest effects", ", ".join(effect.column for effect in training.effects[:5])))
    facts += [("Lineage", in_words(entry)) for entry in training.lineage[-_LINEAGE:]]
    if earlier := len(training.lineage[:-_LINEAGE]):
        facts.append(("Lineage", f"and {earlier:,} before these, in model.lineage"))
    if training.options.get("terms", "linear") == "linear":
        facts.append(("Try next", 'terms="tables" (--terms tables), which often ranks better'))
        if distributions and (skewed := _skewed(encoding, training, distributions["columns"])):
            facts.append(("Try next", f"knots=16 (--knots 16), for the skew in {listing(skewed)}"))
    return facts


def model_record(encoding: Encoding, training: Training) -> dict[str, Any]:
    """The summary as plain values, for JSON."""
    names = "rows positives validation_auc validation_partial_auc held_out warnings left_out"
    sizes = {
        "tables": len(named_spans(encoding)),
        "terms": encoding.terms,
        "columns": encoding.columns,
    }
    return {
        name: getattr(training, name) for name in [*names.split(), "reads", "seconds", "lineage"]
    } | sizes


def _skewed(encoding: Encoding, training: Training, columns: dict[str, Any]) -> list[str]:
    """The straight lines over many values, whose range is mostly on one side of their mean."""
    ranges = {effect.column: effect.range for effect in training.effects}
    return [
        axis.name
        for axis in encoding.axes
        if isinstance(axis, Number) and (ends := ranges.get(axis.name))
        if len(columns[axis.column]["bins"][axis.name]["edges"]) > 3
        and abs(ends[0] + ends[1] - 2 * axis.fill) > (ends[1] - ends[0]) / 2
    ]


def _left_out(training: Training) -> Facts:
    """Many columns that share a reason share a line."""
    columns: dict[str, list[str]] = defaultdict(list)
    for name, reason in training.left_out.items():
        columns[reason].append(name)
    return [
        ("Left out", f"{line}: {reason}")
        for reason, names in columns.items()
        for line in (names if len(names) <= 5 else [", ".join(names)])
    ]


def _solver(training: Training) -> str:
    """Only FSAUC's stages have a radius."""
    rounds = sum("round" in row for row in training.history)
    stages = [row for row in training.history if "round" not in row]
    words = [f"tables grown in {_counted(rounds, 'round')}"] if rounds else []
    if rounds and stages:
        words.append(f"then {_counted(len(stages), 'stage')} over all the rows")
    elif stages and training.passes:
        in_balls = any(row.get("radius", math.nan) > 0 for row in stages)
        words += [
            "FSAUC" if in_balls else "stochastic gradient",
            _counted(len(stages), "stage"),
            _counted(training.passes, "pass", "es"),
            _counted(training.streams, "stream"),
        ]
    return ", ".join(words) or "exact"


def _kind(encoding: Encoding, training: Training) -> str:
    sizes = Counter(len(spans[0][0].axes) for spans in named_spans(encoding).values())
    counts = ", ".join(f"{sizes[k]:,} over {word}" for k, word in _ORDERS.items() if sizes[k])
    kind, total = training.options.get("terms", "linear"), _counted(sizes.total(), "table")
    return f"{kind}: {total}" + (f" ({counts})" if len(sizes) > 1 else "")


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"
