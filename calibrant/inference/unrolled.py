"""A small PyTensor graph as plain Python on scalars, with a statement for each entry of each array.

Numba takes up to 20 seconds to compile a graph of priors or constraints, and the result is hardly faster: on arrays
of a few entries, its time goes on allocating them.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.utils import import_func_from_string

from calibrant.inference.arrays import Array, Tensor

_MOST_ENTRIES, _MOST_STATEMENTS = 150, 1500
"""Of an array, and of the function. Beyond these, compiled loops are several times faster."""
_INFIX = {ps.Add: "+", ps.Sub: "-", ps.Mul: "*", ps.TrueDiv: "/", ps.Pow: "**", ps.AND: "&", ps.OR: "|"}
_INFIX |= {ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.EQ: "==", ps.NEQ: "!="}
_TEMPLATES = {ps.Neg: "-{0}", ps.Switch: "{1} if {0} else {2}", ps.IsInf: "abs({0}) == np.inf"}
_TEMPLATES |= {ps.Maximum: "{1} if {0} < {1} else {0}", ps.Sqr: "{0} * {0}"}
_LINEAR = (
    *(DimShuffle, Reshape, SpecifyShape, basic.Alloc, basic.Join, basic.MakeVector, basic.Split),
    *(
        subtensor.Subtensor,
        subtensor.IncSubtensor,
        subtensor.AdvancedSubtensor,
        subtensor.AdvancedIncSubtensor,
    ),
)


class _Unsuitable(Exception):
    pass


def unroll(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., Any] | None:
    """The graph's function of arrays; None if it is large, leaves a shape open, or has an Op not known here."""
    program, used = _Program(), set(ancestors(outputs))
    try:
        known = {x: program.unpack(i, x.type.shape) for i, x in enumerate(inputs) if x in used}
        if any(x.dtype != "float64" for x in outputs):
            raise _Unsuitable
        stable = rewrite_graph(list(outputs), include=("ShapeOpt", "canonicalize", "stabilize"), clone=True)
        return program.function(len(inputs), program.trace(known, stable))
    except _Unsuitable:
        return None


class _Program:
    """A constant array stands for itself here, and any other holds the names of its entries, as objects."""

    def __init__(self) -> None:
        self._unpacking: list[str] = []
        self._statements: dict[str, tuple[str, Sequence[str]]] = {}
        self._constants: dict[Any, tuple[str, Any]] = {}

    def unpack(self, position: int, sizes: tuple[Any, ...]) -> Array:
        if None in sizes or np.prod(sizes) > _MOST_ENTRIES:
            raise _Unsuitable
        names = [f"x{position}_{entry}" for entry in range(int(np.prod(sizes)))]
        self._unpacking.append(
            f"[{', '.join(names)}] = x{position}.flat" if sizes else f"{names[0]} = x{position}[()]"
        )
        return np.array(names, object).reshape(sizes)

    def trace(self, known: dict[Tensor, Array], outputs: Sequence[Tensor]) -> list[Array]:
        def array(x: Tensor) -> Array:
            if x not in known and not isinstance(x, Constant):
                raise _Unsuitable
            return known[x] if x in known else np.asarray(x.data)

        for node in list(toposort(outputs, blockers=known)):
            known.update(zip(node.outputs, self._apply(node, list(map(array, node.inputs))), strict=True))
        return list(map(array, outputs))

    def function(self, arguments: int, results: Sequence[Array]) -> Callable[..., Any]:
        results = [self._names(result, "float64") for result in results]
        needed, body = {name for result in results for name in result.flat}, []
        for expression, (name, operands) in reversed(self._statements.items()):
            if name in needed:
                needed.update(operands)
                body.append(f"{name} = {expression}")
        if len(body) > _MOST_STATEMENTS:
            raise _Unsuitable
        head = f"def function({', '.join(f'x{position}' for position in range(arguments))}):"
        arrays = (f"np.array([{', '.join(each.flat)}], float).reshape({each.shape})" for each in results)
        scope = {"np": np, **dict(self._constants.values())}
        exec("\n ".join([head, *self._unpacking, *reversed(body), f"return {', '.join(arrays)},"]), scope)
        return np.errstate(all="ignore")(scope["function"])

    def _apply(self, node: Apply, arrays: list[Array]) -> Sequence[Array]:
        op, dtype = node.op, getattr(node.outputs[0], "dtype", "")
        if isinstance(op, OpFromGraph):
            return self.trace(dict(zip(op.inner_inputs, arrays, strict=True)), op.inner_outputs)
        if isinstance(op, Shape | Shape_i):
            return _perform(node, [np.zeros(arrays[0].shape)])
        if not any(map(_is_symbolic, arrays)):
            return _perform(node, arrays)
        if isinstance(op, _LINEAR) or (isinstance(op, extra_ops.CumOp) and op.mode == "add"):
            return self._linear(node, arrays)
        if not isinstance(op, Elemwise | CAReduce) or len(node.outputs) > 1:
            raise _Unsuitable
        scalar = partial(self._scalar, op.scalar_op)
        operands = [self._names(array, dtype) for array in arrays]
        if dtype != "bool" and not isinstance(op.scalar_op, ps.Switch):
            # NumPy's booleans would add up to a boolean.
            number = np.frompyfunc(lambda name: self._state("np.float64({0})", name), 1, 1)
            pairs = zip(node.inputs, operands, strict=True)
            operands = [number(names) if x.dtype == "bool" else names for x, names in pairs]
        if isinstance(op, Elemwise):
            return [np.array(np.frompyfunc(scalar, len(operands), 1)(*operands), object)]
        if not np.size(operands[0]):
            return _perform(node, [np.zeros(arrays[0].shape, node.inputs[0].dtype)])
        reducer = np.frompyfunc(scalar, 2, 1, identity=None)
        return [np.array(reducer.reduce(np.array(operands[0], object), op.axis), object)]

    def _linear(self, node: Apply, arrays: list[Array]) -> Sequence[Array]:
        """An Op that only moves or adds entries shows where each goes, when run with that one alone set to one."""
        all_move = isinstance(node.op, basic.Join | basic.MakeVector)
        moving = [i for i, x in enumerate(node.inputs) if all_move or not i or x.dtype.startswith("float")]
        probes = [np.zeros(x.shape, node.inputs[i].dtype) if i in moving else x for i, x in enumerate(arrays)]
        if any(map(_is_symbolic, probes)):
            raise _Unsuitable
        blanks = _perform(node, probes)
        if any(blank.any() or blank.size > _MOST_ENTRIES for blank in blanks):
            raise _Unsuitable
        terms: list[list[list[str]]] = [[[] for _ in blank.flat] for blank in blanks]
        for i in moving:
            for index, name in np.ndenumerate(self._names(arrays[i], node.outputs[0].dtype)):
                probes[i][index] = 1
                for sums, counts in zip(terms, _perform(node, probes), strict=True):
                    for place in np.flatnonzero(counts):
                        sums[place] += [name] * int(counts.flat[place])
                probes[i][index] = 0
        zero, add = self._constant(np.float64(0)), partial(self._scalar, ps.add)
        return [
            np.array([reduce(add, names or [zero]) for names in sums], object).reshape(blank.shape)
            for sums, blank in zip(terms, blanks, strict=True)
        ]

    def _scalar(self, op: Any, *names: str) -> str:
        if isinstance(op, ps.Second):
            return names[1]
        places = [f"{{{position}}}" for position in range(len(names))]
        if type(op) in _INFIX:
            return self._state(f" {_INFIX[type(op)]} ".join(places), *names)
        if type(op) in _TEMPLATES:
            return self._state(_TEMPLATES[type(op)], *names)
        spec = getattr(op, "nfunc_spec", None)
        if spec and spec[1] == len(names):
            return self._state(
                f"{self._constant(import_func_from_string(spec[0]))}({', '.join(places)})", *names
            )
        # As a NumPy scalar, which divides by zero without raising.
        return self._state(f"np.asarray({self._constant(op.impl)}({', '.join(places)}))[()]", *names)

    def _state(self, template: str, *names: str) -> str:
        return self._statements.setdefault(template.format(*names), (f"v{len(self._statements)}", names))[0]

    def _constant(self, value: Any) -> str:
        key = value if callable(value) else repr(value)
        return self._constants.setdefault(key, (f"c{len(self._constants)}", value))[0]

    def _names(self, array: Array, dtype: str) -> Array:
        if _is_symbolic(array):
            return array
        values = array.astype(np.float64) if dtype.startswith("float") else array
        return np.array([self._constant(value) for value in values.flat], object).reshape(array.shape)


def _is_symbolic(array: Array) -> bool:
    return array.dtype == object


def _perform(node: Apply, arrays: Sequence[Array]) -> list[Array]:
    cells: list[Any] = [[None] for _ in node.outputs]
    node.op.perform(node, arrays, cells)
    return [np.array(cell[0]) for cell in cells]
