"""The score as an ONNX graph, in doubles throughout."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fsauc_dist.core.jit import Array
from fsauc_dist.data.zones import transitions
from fsauc_dist.errors import FsaucError
from fsauc_dist.export.language import Operand, blend, corners, is_list, refusing, vector_lengths
from fsauc_dist.export.spellings import Spellings
from fsauc_dist.model.served import Served
from fsauc_dist.terms.axis import Form, NotExportable
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

_OPSETS = {"": 19, "ai.onnx.ml": 4}  # The first in which a LabelEncoder takes doubles
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
_RENAME = "Rename it, and train again."


def to_onnx(served: Served) -> bytes:
    """Log-odds, whose output is named score, also get their probability."""
    encoding, w, output = served.scaled.encoding, served.scaled.w, served.scale.output
    operators = {output: "Identity"} | ({"probability": "Sigmoid"} if output == "score" else {})
    if served.scale.unseen == "error":
        raise FsaucError("An ONNX graph cannot raise an error. Pass unseen='worst' or 'neutral'.")
    graph, positions = _Graph(encoding, [*operators]), {}
    for axis in encoding.axes:
        with refusing("ONNX", axis.column):
            positions[id(axis)] = graph.items(axis) if is_list(axis) else axis.express(graph)
    score: Any = served.scaled.intercept
    for table, span in encoding.spans():
        score = score + graph.lookup(table, w[span], positions)
    for name, operator in operators.items():
        graph.nodes.append(helper.make_node(operator, [score.code], [name]))

    shapes = {
        a.column: [f"items of {a.column}" if a.known else a.size]
        for a in encoding.axes
        if is_list(a)
    }
    inputs = [
        helper.make_tensor_value_info(n, t, ["rows", *shapes.get(n, [])])
        for n, t in graph.inputs.items()
    ]
    outputs = [helper.make_tensor_value_info(n, TensorProto.DOUBLE, ["rows"]) for n in operators]
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "fsauc_dist", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        producer_name="fsauc_dist",
    )
    metadata = {"lineage": served.model.training.lineage, "scorecard": served.scale.settings}
    helper.set_model_props(model, {k: json.dumps(v) for k, v in metadata.items() if v})
    return model.SerializeToString()


class _Graph:
    """The language. Python's numbers become doubles, and NumPy's keep their type."""

    def __init__(self, encoding: Encoding, outputs: list[str]) -> None:
        self._outputs, self._vectors, columns = outputs, vector_lengths(encoding), encoding.columns
        self.inputs: dict[str, int] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._known: dict[object, str] = {}
        self._prefix = "_" * max(len(c) - len(c.lstrip("_")) + 1 for c in columns)  # No column's

    def _name(self, x: Any) -> str:
        if isinstance(x, Operand):
            return x.code
        array = np.asarray(x, None if isinstance(x, np.ndarray | np.generic) else float)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = f"{self._prefix}{len(self._known)}"
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def _operand(self, name: str) -> Any:
        return Operand(name, lambda a, operator, b: self._node(_OPERATORS[operator], a, b))

    def _node(self, operator: str, *arguments: Any, **attributes: Any) -> Any:
        """A node is made once, however often it is asked for."""
        names = [self._name(x) for x in arguments]
        key = operator, *names, str(attributes)
        if key not in self._known:
            self._known[key] = f"{self._prefix}{len(self._known)}"
            self.nodes.append(helper.make_node(operator, names, [self._known[key]], **attributes))
        return self._operand(self._known[key])

    def _input(self, column: str, dtype: int) -> Any:
        if not column or "\0" in column or column in self._outputs:
            raise NotExportable("has a name that an input of the graph cannot have", _RENAME)
        if self.inputs.setdefault(column, dtype) != dtype:
            raise NotExportable("is read as two types")
        return self._operand(column)

    def _double(self, x: Any) -> Any:
        return self._node("Cast", x, to=TensorProto.DOUBLE)

    def _integer(self, x: Any) -> Any:
        return self._node("Cast", x, to=TensorProto.INT64)

    def _mapped(self, x: Any, keys: Array, places: Any, other: int = -1) -> Any:
        """Each key's place, and that of any other."""
        name = f"{self._prefix}map{len(self.nodes)}"
        tensors = {
            "keys": keys,
            "values": np.array(places, "i8"),
            "default": np.array([other], "i8"),
        }
        fields = {f"{k}_tensor": numpy_helper.from_array(v) for k, v in tensors.items()}
        self.nodes.append(
            helper.make_node("LabelEncoder", [x.code], [name], domain="ai.onnx.ml", **fields)
        )
        return self._double(self._operand(name))

    def number(self, column: str, kind: str) -> Any:
        """A vector is read as its sum, which is missing if any part is."""
        x = self._input(column, TensorProto.DOUBLE)
        return self._row_sums(x) if column in self._vectors else x

    def _row_sums(self, x: Any) -> Any:
        return self._node("ReduceSum", x, np.array([1], "i8"), keepdims=0)

    def seconds(self, column: str, zone: str | None) -> Any:
        micros, million = self._input(column, TensorProto.INT64), np.int64(10**6)
        # Integer division rounds towards zero, and Mod has the divisor's sign.
        seconds = self._double((micros - self._node("Mod", micros, million)) / million)
        if zone:
            changes, offsets = transitions(zone)
            seconds = seconds + self._node("Gather", offsets, self._search(seconds, changes))
        return self._node("Where", self._node("Equal", micros, np.int64(-(2**63))), np.nan, seconds)

    def floor(self, x: Any) -> Any:
        return self._node("Floor", x)

    def if_missing(self, x: Any, then: Any, otherwise: Any) -> Any:
        return self._node("Where", self._node("IsNaN", x), then, otherwise)

    def remainder(self, x: Any, length: float) -> Any:
        return x - self.floor(x / length) * length

    def if_among(self, x: Any, results: Mapping[float, float], otherwise: Any) -> Any:
        for value, result in results.items():
            otherwise = self._node("Where", self._node("Equal", x, value), result, otherwise)
        return otherwise

    def required(self, column: str, x: Any) -> Any:
        return x

    def _search(self, x: Any, edges: Sequence[float] | Array) -> Any:
        """How many edges are at most x, by halving. No comparison with NaN is true."""
        steps = max(len(edges).bit_length(), 1)
        starts = np.full(2**steps, np.nan)
        starts[1 : len(edges) + 1] = edges
        found: Any = np.int64(0)
        for step in 2 ** np.arange(steps, dtype=np.int64)[::-1]:
            further = found + step
            reached = self._node("GreaterOrEqual", x, self._node("Gather", starts, further))
            found = self._node("Where", reached, further, found)
        return found

    def rank(self, x: Any, edges: Sequence[float]) -> Any:
        return self._double(self._search(x, edges))

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        segment, starts = self._search(x, knots[1:-1]), np.array(knots, float)
        width = self._node("Gather", np.diff(starts), segment)
        fraction = (x - self._node("Gather", starts, segment)) / width
        return self._double(segment) + self._node("Clip", fraction, 0.0, 1.0)

    def level(self, column: str, levels: Sequence[str | None], kind: str, cells: list[int]) -> Any:
        forms = Spellings(levels)
        if kind in ("number", "boolean"):
            if forms.long:
                raise NotExportable(
                    "has levels that a double cannot list, such as ids above 2**53",
                    "Cast it to text, and train again.",
                )
            x, places = self.number(column, kind), forms.doubles or {0.0: -1}
            found = self._mapped(
                x, np.array([*places]), [cells[k] for k in places.values()], cells[-1]
            )
            return self.if_missing(x, cells[forms.missing], found)
        texts = forms.trimmed | {x: k for k, x in enumerate(levels) if x is not None}
        if texts.setdefault("", forms.missing) != forms.missing:
            raise NotExportable(
                "tells empty text from a missing value, which ONNX cannot",
                "Make them one, and train again.",
            )
        x = self._input(column, TensorProto.STRING)
        return self._mapped(
            x, np.array([*texts], object), [cells[k] for k in texts.values()], cells[-1]
        )

    def items(self, axis: Any) -> Any:
        """(rows, items): a vector's values, or each token's cell. Empty text pads a list."""
        if axis.known is None:
            x = self._input(axis.column, TensorProto.DOUBLE)
            return self.if_missing(x, np.array(axis.fills, float), x)
        if "" in axis.levels:
            raise NotExportable("has empty text as a token", "Remove those, and train again.")
        cells = {x: k for k, x in enumerate(axis.levels) if x} | {"": -1}
        x = self._input(axis.column, TensorProto.STRING)
        return self._integer(self._mapped(x, np.array([*cells], object), [*cells.values()]))

    def lookup(self, table: Table, w: Array, positions: dict[int, Any]) -> Any:
        if is_list(axis := table.axes[0]):
            x = positions[id(axis)]
            terms = x * w if axis.known is None else self._node("Gather", np.r_[w, 0], x)
            return self._row_sums(terms)
        if table.form is Form.DENSE:
            return positions[id(table.axes[0])] * float(w[0])
        if not table.size:
            return self._node("Clip", positions[id(table.axes[0])], 0.0, 0.0)
        term, fractions = self._slice(table, positions), []
        for axis in table.smooth:
            cell = self._node("Min", self.floor(positions[id(axis)]), axis.size - 2)
            term = term * axis.size + cell
            fractions.append(positions[id(axis)] - cell)
        # Slice −1 counts from the end, where it finds zeros.
        padded = np.concatenate([w, np.zeros(table.size // table.shape[0])])
        values = [self._node("Gather", padded, self._integer(term + k)) for k in corners(table)]
        return blend(values, fractions, lambda a, b, fraction: a + (b - a) * fraction)

    def _slice(self, table: Table, positions: dict[int, Any]) -> Any:
        if not table.discrete:
            return 0.0
        key = lowest = positions[id(table.discrete[0])]
        key = self._integer(key)
        for axis in table.discrete[1:]:
            key = key * np.int64(axis.size) + self._integer(positions[id(axis)])
            lowest = self._node("Min", lowest, positions[id(axis)])
        kept = table.kept
        found = self._double(key) if kept is None else self._mapped(key, kept, range(len(kept)))
        return self._node("Where", self._node("Less", lowest, 0.0), -1.0, found)
