"""A declaration's graphs, evaluated for all draws in one call.

On arrays of thousands of draws NumPy is as fast as compiled code, and a daily job has nothing to compile.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.tensor.blockwise import Blockwise

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.compiled import LawGraph, symbolic_fields
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Layout, Values
from calibrant.inference.priors import Prior

_field_functions: dict[LawGraph, tuple[list[str], Callable[..., Any]]] = {}


def log_priors(layout: Layout, values: Values) -> Array:
    """Each draw's prior density of the parameters themselves, which does not depend on their coordinates."""
    total = np.zeros(len(next(iter(values.values()))))
    for p in layout.free:
        arguments = {name: np.array(value, float) for name, value in p.prior.arguments.items()}
        shapes = tuple((name, value.shape) for name, value in arguments.items())
        with np.errstate(all="ignore"):
            (terms,) = _prior_function(p.prior.family, p.prior.on, p.shape, shapes)(
                values[p.name], *arguments.values()
            )
        total += terms.reshape(len(total), -1).sum(axis=1)
    return total


def law_fields(objective: Objective, values: Values, covariates: Mapping[str, Array]) -> dict[str, Array]:
    """The law's fields that depend on parameters, each with a leading axis of draws."""
    key = LawGraph.of(objective.model, objective.layout, objective.data)
    if key not in _field_functions:
        _field_functions[key] = _field_function(objective)
    names, function = _field_functions[key]
    arrays = function(*(values[p.name] for p in objective.layout.parameters), *covariates.values())
    return dict(zip(names, arrays, strict=True))


def _field_function(objective: Objective) -> tuple[list[str], Callable[..., Any]]:
    one = {p.name: pt.tensor(p.name, shape=p.shape) for p in objective.layout.parameters}
    many = {value: pt.tensor(shape=(None, *value.type.shape)) for value in one.values()}
    covariates = {
        name: pt.tensor(name, shape=(None,) * array.ndim, dtype=array.dtype.name)
        for name, array in objective.data.covariates.items()
    }
    fields = symbolic_fields(objective.model.law(one, dict(covariates)))
    moving = {name: field for name, field in fields.items() if set(many) & set(ancestors([field]))}
    outputs = vectorize_graph(list(moving.values()), many)
    return list(moving), _function([*many.values(), *covariates.values()], outputs)


@cache
def _prior_function(
    family: str, on: str, shape: tuple[int, ...], shapes: tuple[tuple[str, tuple[int, ...]], ...]
) -> Callable[..., Any]:
    draws = pt.tensor(shape=(None, *shape))
    arguments = {name: pt.tensor(shape=given) for name, given in shapes}
    return _function([draws, *arguments.values()], [Prior(family, on=on).log_density(draws, arguments)])


def _function(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., Any]:
    """Only an Op that NumPy would have to repeat draw by draw is worth compiling for."""
    looped = any(isinstance(node.op, Blockwise) for node in applys_between(inputs, outputs))
    mode = "NUMBA" if looped else pytensor.compile.Mode("py", "merge")
    return pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")
