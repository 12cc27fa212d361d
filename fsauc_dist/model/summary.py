"""A short table of facts, as text or for a notebook."""

from collections import Counter
from html import escape

from fsauc_dist.data.labels import Labels
from fsauc_dist.errors import printable
from fsauc_dist.model.record import Training
from fsauc_dist.terms.encoding import Encoding

Facts = list[tuple[str, str]]


def as_text(facts: Facts) -> str:
    facts = [(printable(name), printable(value)) for name, value in facts]
    width = max(len(name) for name, _ in facts)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in facts)


def as_html(facts: Facts, caption: str) -> str:
    cell = 'style="text-align: left"'
    rows = (f"<tr><th {cell}>{escape(k)}</th><td {cell}>{escape(v)}</td></tr>" for k, v in facts)
    return f"<table><caption {cell}>{escape(caption)}</caption>{''.join(rows)}</table>"


def model_facts(encoding: Encoding, labels: Labels, training: Training) -> Facts:
    share = training.positives / training.rows
    solver = "exact"
    if training.passes:
        counts = len(training.history), training.passes, training.streams
        words = ("stage", "stages"), ("pass", "passes"), ("stream", "streams")
        solver = ", ".join(
            ["FSAUC", *(f"{n} {w[n > 1]}" for n, w in zip(counts, words, strict=True))]
        )
    facts = [
        (
            "Label",
            f"{labels.column}: {labels.positive!r} is positive, {labels.negative!r} negative",
        ),
        ("Rows", f"{training.rows:,}, of which {training.positives:,} ({share:.2%}) are positive"),
        ("Model", _kind(encoding, training)),
        ("Features", f"{len(encoding.columns):,} columns, {encoding.terms:,} terms"),
        *(("Left out", f"{name}: {reason}") for name, reason in training.left_out.items()),
        ("Solver", f"{solver}, ridge {training.l2:.3g}"),
    ]
    if training.history and (gap := training.history[-1]["gap"]) >= 0:  # NaN if not measured
        facts.append(("Optimality gap", f"{gap:.2g} (of the square loss, before refinement)"))
    facts += [("Model kept", training.kept), ("Reads of the data", f"{training.reads:.3g}")]
    if training.validation_auc is not None:
        facts.append(("Validation AUC", f"{training.validation_auc:.4f}"))
    if training.validation_partial_auc is not None:
        limit = f"to a false-positive rate of {training.options['max_fpr']:g}"
        facts.append(("Validation partial AUC", f"{training.validation_partial_auc:.4f} {limit}"))
    facts.append(("Largest effects", ", ".join(effect.column for effect in training.effects[:5])))
    if training.options.get("terms", "linear") == "linear":
        facts.append(("Try next", 'terms="tables" (--terms tables), which often ranks better'))
    return facts


def _kind(encoding: Encoding, training: Training) -> str:
    tables = {table.name: len(table.axes) for table in encoding.tables if not table.shared}
    sizes = Counter(tables.values())
    words = {1: "one column", 2: "two", 3: "three"}
    counts = ", ".join(f"{sizes[k]:,} over {word}" for k, word in words.items() if sizes[k])
    total = f"{len(tables):,} table{'s' * (len(tables) > 1)}"
    kind = training.options.get("terms", "linear")
    return f"{kind}: {total}" + (f" ({counts})" if len(sizes) > 1 else "")
