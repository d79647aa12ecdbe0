"""A declaration's PyTensor graphs, compiled once per structure.

Data, prior arguments and fixed values are all inputs, so another asset or window compiles nothing.
The kernels stay outside the graphs: one function maps parameters to the law's arrays, and another
carries the kernel's gradient back to the free coordinates.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.data import Data
from calibrant.inference.laws.base import Gradient, Law
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.unrolled import unroll

_compiled: dict[Hashable, Any] = {}
_compiling = threading.RLock()


def once[T](key: Hashable, build: Callable[[], T]) -> T:
    """What `build` returned the first time that any thread asked for `key`."""
    if key not in _compiled:
        with _compiling:
            if key not in _compiled:
                _compiled[key] = build()
    return _compiled[key]


def compile_graph(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., Any]:
    """The bare function of a graph: no checks on its array inputs, and safe across threads."""
    if unrolled := unroll(inputs, outputs):
        return unrolled
    return pytensor.function(list(inputs), list(outputs), mode="NUMBA", on_unused_input="ignore").vm.jit_fn


def unchecked(log_densities: Sequence[Tensor]) -> Sequence[Tensor]:
    """A prior with impossible arguments then has no mass, instead of raising from compiled code."""
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pytensor.graph.rewriting.basic import in2out
    from pytensor.graph.rewriting.utils import rewrite_graph

    return rewrite_graph(
        list(log_densities), include=(), custom_rewrite=in2out(local_check_parameter_to_ninf_switch)
    )


def symbolic_fields(law: Law) -> dict[str, Tensor]:
    return {
        f.name: value for f in fields(law) if isinstance(value := getattr(law, f.name), pt.TensorVariable)
    }


def as_field(value: Any) -> Any:
    """A float for a scalar and a contiguous array for the rest, as kernels want."""
    return np.ascontiguousarray(value) if getattr(value, "ndim", 0) else float(value)


def with_arrays(
    cls: type[Law], settings: dict[str, Any], names: Sequence[str], arrays: Sequence[Array]
) -> Any:
    return cls(**settings, **dict(zip(names, map(as_field, arrays), strict=True)))


def law_settings(law: Law) -> dict[str, Any]:
    symbolic = symbolic_fields(law)
    return {f.name: getattr(law, f.name) for f in fields(law) if f.name not in symbolic}


class LawGraph:
    """From parameter values and covariates to a law, and from its gradient back."""

    def __init__(self, model: Model, layout: Layout, data: Data) -> None:
        self.values = {p.name: pt.tensor(p.name, shape=p.shape) for p in layout.parameters}
        self.covariates = {
            name: pt.tensor(name, shape=(None,) * array.ndim, dtype=array.dtype.name)
            for name, array in data.covariates.items()
        }
        law = model.law(dict(self.values), dict(self.covariates))
        self._class, self._settings, self._fields = type(law), law_settings(law), symbolic_fields(law)
        self._inputs = [*self.values.values(), *self.covariates.values()]
        # A field that is simply a parameter needs no function, and many laws have no others.
        self._direct = {
            name: field.name for name, field in self._fields.items() if field in self.values.values()
        }
        self._computed = [name for name in self._fields if name not in self._direct]
        outputs = [self._fields[name] for name in self._computed]
        self._arrays = compile_graph(self._inputs, outputs) if outputs else None

    @staticmethod
    def of(model: Model, layout: Layout, data: Data) -> "LawGraph":
        key = (
            type(model),
            tuple(model.settings.values()),
            tuple((p.name, p.shape) for p in layout.parameters),
            tuple((name, array.ndim, array.dtype) for name, array in data.covariates.items()),
        )
        return once(key, lambda: LawGraph(model, layout, data))

    def law(self, values: Values, data: Data) -> Any:
        fields = {name: as_field(values[parameter]) for name, parameter in self._direct.items()}
        if self._arrays:
            fields.update(
                zip(self._computed, map(as_field, self._arrays(*self._arguments(values, data))), strict=True)
            )
        return self._class(**self._settings, **fields)

    def pullback(self, layout: Layout) -> Callable[[Array, Values, Data, Gradient], Array]:
        """The function that turns a law's gradient into one for `layout`'s free coordinates."""
        key = (self, tuple((p.name, p.support) for p in layout.free))
        names, function = once(key, lambda: self._compile_pullback(layout))
        units = _full(layout, "unit")

        def pull(free: Array, values: Values, data: Data, gradient: Gradient) -> Array:
            cotangents = (np.asarray(gradient[name], order="C") for name in names)
            return function(free, *units, *self._arguments(values, data), *cotangents)[0]

        return pull

    def fields_that_follow(self, values: Iterable[Tensor]) -> dict[str, Tensor]:
        """The law's fields that depend on any of these `values`."""
        sources = set(values)
        return {name: field for name, field in self._fields.items() if sources & set(ancestors([field]))}

    def _arguments(self, values: Values, data: Data) -> list[Array]:
        return [*(np.asarray(values[name], order="C") for name in self.values), *data.covariates.values()]

    def _compile_pullback(self, layout: Layout) -> tuple[list[str], Callable[..., Any]]:
        estimated = [self.values[p.name] for p in layout.free]
        moving = self.fields_that_follow(estimated)
        cotangents = [field.type() for field in moving.values()]
        linearised = sum(
            (field * cotangent).sum() for field, cotangent in zip(moving.values(), cotangents, strict=True)
        )
        by_value = pytensor.grad(
            pt.as_tensor(linearised, dtype=float), estimated, disconnected_inputs="ignore"
        )
        free, pieces = _free_pieces(layout)
        units = [value.type() for value in estimated]
        parts = zip(layout.free, pieces, units, by_value, strict=True)
        by_piece = [
            pytensor.grad((p.support.constrain(piece) * unit * slope).sum(), piece, consider_constant=[slope])
            for p, piece, unit, slope in parts
        ]
        return list(moving), compile_graph([free, *units, *self._inputs, *cotangents], [_join(by_piece)])


def prior_structure(p: Parameter) -> Hashable:
    """All that the graph of a parameter's prior depends on."""
    shapes = tuple((name, np.shape(value)) for name, value in p.prior.arguments.items())
    return p.shape, p.prior.family, p.prior.on, shapes


def prior_inputs(p: Parameter) -> dict[str, Tensor]:
    return {name: pt.tensor(shape=np.shape(value)) for name, value in p.prior.arguments.items()}


def log_prior_function(layout: Layout, jacobian: bool, gradient: bool) -> Callable[[Array], Sequence[Array]]:
    """From free coordinates to their log prior density and, if asked, its gradient.

    Without `jacobian` it is the density of the parameters on their own scales.
    """
    key = (gradient, *((p.support, prior_structure(p)) for p in layout.free))
    function = once(key, lambda: _compile_log_prior(layout, gradient))
    constants = [
        np.array(float(jacobian)),
        *_full(layout, "unit"),
        *_full(layout, "origin"),
        *(np.array(value, float) for p in layout.free for value in p.prior.arguments.values()),
    ]
    return lambda free: function(free, *constants)


def _compile_log_prior(layout: Layout, gradient: bool) -> Callable[..., Any]:
    free, pieces = _free_pieces(layout)
    units, origins = ([pt.tensor(shape=p.shape) for p in layout.free] for _ in range(2))
    jacobian, arguments, terms = pt.scalar(), [prior_inputs(p) for p in layout.free], []
    for p, piece, unit, origin, given in zip(layout.free, pieces, units, origins, arguments, strict=True):
        terms.append(p.prior.log_density(origin + unit * p.support.constrain(piece), given).sum())
        terms.append(jacobian * p.support.log_jacobian(piece).sum())
    outputs = [pt.add(*terms)]
    if gradient:
        outputs.append(_join(pytensor.grad(outputs[0], pieces, disconnected_inputs="ignore")))
    return compile_graph(
        [free, jacobian, *units, *origins, *(value for given in arguments for value in given.values())],
        unchecked(outputs),
    )


def _free_pieces(layout: Layout) -> tuple[Tensor, list[Tensor]]:
    free = pt.tensor("free", shape=(layout.size,))
    places = ((layout.slices[p.name], p.free_shape) for p in layout.free)
    return free, [free[place].reshape(shape) if shape else free[place.start] for place, shape in places]


def _join(pieces: Sequence[Tensor]) -> Tensor:
    return (
        pt.stack(pieces)
        if all(piece.ndim == 0 for piece in pieces)
        else pt.concatenate([piece.ravel() for piece in pieces])
    )


def _full(layout: Layout, attribute: str) -> list[Array]:
    return [np.full(p.shape, getattr(p, attribute), dtype=float) for p in layout.free]
