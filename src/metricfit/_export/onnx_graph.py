"""A graph in ONNX's standard operators."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from metricfit._errors import InputError
from metricfit._features.categories import WHOLE
from metricfit._features.graph import OUTPUTS, PLAIN_NUMBER, Finder, Graph, Splits, Tensor
from metricfit._features.target_encoding import known_values
from metricfit._io.schema import DateRule, NumberRule
from metricfit._io.words import free_name, lower_ascii
from metricfit._model.predictor import Predictor
from metricfit._types import Array
from metricfit._version import __version__

_ML, _OPSET, _REGEX_OPSET, _ML_OPSET = "ai.onnx.ml", 17, 20, 3
_IR_VERSIONS = {_OPSET: 8, _REGEX_OPSET: 9}
_MOST_PADDED = 2000  # Spellings of one column, up to which each is also known with a space before or after.
_NO_KEY = 2.0**60
_LARGEST_FILE = 2**31 - 1


class OnnxGraph(Graph):
    def __init__(self, predictor: Predictor, outputs: Sequence[str] = OUTPUTS) -> None:
        encoding, schema = predictor.encoding, predictor.encoding.schema
        features = list(schema.features or encoding.plain_numbers)
        # By column: the name of its input, and whether that holds strings.
        self.names = {
            name: free_name(name, {*outputs, *features}, "_input") if name in outputs else name
            for name in features
        }
        self.is_text = dict.fromkeys(features, False) | dict.fromkeys(schema.texts + schema.categories, True)
        counted = known_values(predictor.blend.value_tables, encoding)
        for name, coded in encoding.categories.items():
            known = {*coded, *counted.get(name, ())} - {""}
            wholes = {int(whole[1]) for whole in map(WHOLE.fullmatch, known) if whole}
            self.is_text[name] = len(wholes) < len(known) if known else name not in schema.undecided
        self._ids, self._opset = schema.plan.ids, _OPSET
        self._facts: dict[str, Any] = {"labels": list(predictor.labels)}
        self._facts |= {} if schema.roles.classes else {"threshold": predictor.threshold}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        taken = set(self.names.values())
        self._fresh = (name for number in count() if (name := f"_{number}") not in taken)

    def _node(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self._nodes.append(helper.make_node(operator, inputs, [output := next(self._fresh)], **attributes))
        return output

    def _constant(self, values: Array) -> str:
        name = next(self._fresh)
        self._constants[name] = numpy_helper.from_array(values, name)
        return name

    def _column(self, flat: str) -> Tensor:
        return Tensor(self, self._node("Unsqueeze", flat, np.array([1], np.int64)), 1)

    def zero(self) -> Tensor:
        rows = self._node("Shape", next(iter(self.names.values())))
        return self._column(self._node("ConstantOfShape", rows, value=numpy_helper.from_array(np.zeros(1))))

    def number(self, name: str, rule: NumberRule) -> Tensor:
        cells = self.names[name]
        if self.is_text[name]:  # It holds words too.
            self._opset = _REGEX_OPSET
            is_number = self._node("RegexFullMatch", cells, pattern=f" *{PLAIN_NUMBER} *")
            digits = self._node("Where", is_number, cells, np.array(["NaN"], object))
            cells = self._node("Cast", digits, to=TensorProto.DOUBLE)
        return self._column(cells)

    def seconds(self, name: str, rule: DateRule) -> Tensor:
        return self._column(self.names[name])

    def find_word(self, name: str, places: dict[str, int]) -> Finder:
        if not self.is_text[name]:
            wholes = filter(None, map(WHOLE.fullmatch, places))
            keys = {int(whole[1]): places[whole[0]] for whole in wholes}
            keys[-int(_NO_KEY)] = places[""]
            cells = self._column(self.names[name]).filled(-_NO_KEY)
            cells = cells.apply("Floor").apply("Equal", cells).pick(cells, _NO_KEY)
            return self.find(cells, np.array(list(keys)), np.array(list(keys.values())))
        text = self.names[name]
        if name not in self._ids:
            text, places = self._lowered(text), {lower_ascii(cell): at for cell, at in places.items()}
        if len(places) <= _MOST_PADDED:
            places = places | {wider: at for cell, at in places.items() for wider in (f" {cell}", f"{cell} ")}
        return self._finder(self._column(text).held, list(places.values()), keys_strings=list(places))

    def _lowered(self, text: str) -> str:
        """The strings with A to Z in lower case. The operator fails on no rows, so it gets one more."""
        longer = self._node("Concat", text, np.array(["a"], object), axis=0)
        options = {"case_change_action": "LOWER", "is_case_sensitive": 1, "locale": "C"}
        lowered = self._node("StringNormalizer", longer, **options)
        return self._node("Slice", lowered, np.array([0], np.int64), np.array([-1], np.int64))

    def find(self, block: Tensor, keys: Array, places: Array) -> Finder:
        whole = self._node("Cast", block.filled(_NO_KEY).clip(-_NO_KEY, _NO_KEY).held, to=TensorProto.INT64)
        return self._finder(whole, [*places.tolist(), -1], keys_int64s=[*keys.tolist(), int(_NO_KEY)])

    def _finder(self, cells: str, places: list[int], **keys: Any) -> Finder:
        place = self._node("LabelEncoder", cells, domain=_ML, values_int64s=places, default_int64=-1, **keys)
        return lambda values: Tensor(self, self._node("Gather", values.astype(float), place), 1)

    def apply(self, operation: str, operands: list[Tensor | Array], width: int) -> str:
        return self._node(operation, *(x.held if isinstance(x, Tensor) else x for x in operands))

    def take(self, block: Tensor, columns: Array) -> str:
        return self._node("Gather", block.held, columns.astype(np.int64), axis=1)

    def join(self, blocks: Sequence[Tensor]) -> str:
        return self._node("Concat", *(block.held for block in blocks), axis=1)

    def product(self, block: Tensor, matrix: Array) -> str:
        return self._node("MatMul", block.held, matrix)

    def forest(self, block: Tensor, splits: Splits) -> Tensor:
        total = self._node("TreeEnsembleRegressor", block.held, domain=_ML, n_targets=1, **_ensemble(splits))
        return Tensor(self, self._node("Cast", total, to=TensorProto.DOUBLE), 1)

    def finish(
        self, numbers: Mapping[str, Tensor], decisions: Mapping[str, Tensor], classes: Sequence[Any] = ()
    ) -> bytes:
        labels = np.array(classes, object if classes and isinstance(classes[0], str) else None)
        decided = helper.np_dtype_to_tensor_dtype(labels.dtype) if classes else TensorProto.BOOL
        outputs = dict.fromkeys(numbers, TensorProto.DOUBLE) | dict.fromkeys(decisions, decided)
        for name, block in {**numbers, **decisions}.items():
            cells = block.held
            if classes and name in decisions:
                cells = self._node("Gather", labels, self._node("Cast", cells, to=TensorProto.INT64))
            self._node("Squeeze", cells, np.array([1], np.int64))
            self._nodes[-1].output[0] = name
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        types = {False: TensorProto.DOUBLE, True: TensorProto.STRING}
        inputs = [_rows_of(fed, types[self.is_text[name]]) for name, fed in self.names.items()]
        results = list(map(_rows_of, outputs, outputs.values()))
        constants = [constant for name, constant in self._constants.items() if name in needed]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], "metricfit", inputs, results, constants),
            opset_imports=[helper.make_opsetid("", self._opset), helper.make_opsetid(_ML, _ML_OPSET)],
            ir_version=_IR_VERSIONS[self._opset],
            producer_name="metricfit",
            producer_version=__version__,
        )
        helper.set_model_props(model, {name: json.dumps(fact) for name, fact in self._facts.items()})
        if model.ByteSize() > _LARGEST_FILE:
            raise InputError(
                "The model is larger than the 2 GB that an ONNX file holds. Train with less --memory."
            )
        return model.SerializeToString()


def _rows_of(name: str, cell_type: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, cell_type, ["rows"])


def _ensemble(splits: Splits) -> dict[str, Any]:
    """The attributes of ONNX's ensemble. A split on codes is a chain of tests that all lead to one node."""
    # The tree, the place in it, the test, and the places that true and false lead to.
    nodes: list[list[Any]] = []
    leaves = []

    def add(link: int, tree: int, first: int) -> int:
        start = len(nodes)
        if link < 0:
            nodes.append([tree, start - first, "LEAF", 0, 0.0, 0, 0, 0])
            leaves.append((tree, start - first, splits.values[-1 - link]))
            return start - first
        tests = [("BRANCH_EQ", float(code), 0) for code in splits.codes[link]]
        tests = tests or [("BRANCH_LEQ", splits.threshold[link], int(not splits.missing_moves[link]))]
        for at, (mode, value, missing_is_true) in enumerate(tests, start - first):
            nodes.append([tree, at, mode, splits.column[link], value, missing_is_true, 0, at + 1])
        add(splits.move[link], tree, first)
        stay = add(splits.stay[link], tree, first)
        for node in nodes[start : start + len(tests)]:
            node[6] = stay
        return start - first

    for tree, root in enumerate(splits.roots):
        add(root, tree, len(nodes))
    names = ["treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true"]
    names += ["truenodeids", "falsenodeids"]
    attributes: dict[str, Any] = {f"nodes_{name}": list(cells) for name, cells in zip(names, zip(*nodes))}
    for name, cells in zip(("treeids", "nodeids", "weights"), zip(*leaves)):
        attributes[f"target_{name}"] = list(cells)
    for name in ("nodes_values", "target_weights"):
        attributes[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(attributes.pop(name), float))
    return attributes | {"target_ids": [0] * len(leaves)}
