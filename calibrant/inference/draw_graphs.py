"""A declaration's graphs, evaluated for all draws in one call.

On arrays of thousands of draws NumPy is as fast as compiled code, and a daily job has nothing to compile.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import applys_between
from pytensor.tensor.blockwise import Blockwise

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.compiled import LawGraph, once, prior_inputs, prior_structure, unchecked
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Layout, Parameter, Values

_FEW_DRAWS = 50
"""Fewer are faster one by one, in compiled code."""


def log_priors(layout: Layout, values: Values) -> Array:
    """Each draw's prior density of the parameters themselves, which does not depend on their coordinates."""
    total = np.zeros(len(next(iter(values.values()))))
    for p in layout.free:
        function = once((_prior_function, prior_structure(p)), partial(_prior_function, p))
        with np.errstate(all="ignore"):
            (terms,) = function(values[p.name], *(np.array(x, float) for x in p.prior.arguments.values()))
        total += terms.reshape(len(total), -1).sum(axis=1)
    return total


def free_log_priors(objective: Objective, free: Array) -> Array:
    """`objective.log_prior` at each point of an array of shape (..., coordinates)."""
    layout, points = objective.layout, free.reshape(-1, free.shape[-1])
    if len(points) < _FEW_DRAWS:
        return np.reshape([objective.log_prior(point) for point in points], free.shape[:-1])
    boxed = np.clip(np.nan_to_num(points), *layout.limits)
    total = log_priors(layout, layout.constrain(boxed))
    for p in layout.free:
        terms = p.support.log_jacobian(boxed[:, layout.slices[p.name]].reshape(-1, *p.free_shape))
        total += terms.reshape(len(total), -1).sum(axis=1)
    possible = np.isfinite(total) & (boxed == points).all(axis=1)
    return np.where(possible, total, -np.inf).reshape(free.shape[:-1])


def law_fields(objective: Objective, values: Values, covariates: Mapping[str, Array]) -> dict[str, Array]:
    """The law's fields that depend on parameters, each with a leading axis of draws."""
    graph = LawGraph.of(objective.model, objective.layout, objective.data)
    names, function = _field_function(graph)
    arrays = function(*(values[name] for name in graph.values), *covariates.values())
    return dict(zip(names, arrays, strict=True))


@cache
def _field_function(graph: LawGraph) -> tuple[list[str], Callable[..., Any]]:
    many = {value: pt.tensor(shape=(None, *value.type.shape)) for value in graph.values.values()}
    moving = graph.fields_that_follow(many)
    outputs = vectorize_graph(list(moving.values()), many)
    return list(moving), _function([*many.values(), *graph.covariates.values()], outputs)


def _prior_function(p: Parameter) -> Callable[..., Any]:
    draws, arguments = pt.tensor(shape=(None, *p.shape)), prior_inputs(p)
    return _function([draws, *arguments.values()], unchecked([p.prior.log_density(draws, arguments)]))


def _function(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., Any]:
    """Only an Op that NumPy would have to repeat draw by draw is worth compiling for."""
    looped = any(isinstance(node.op, Blockwise) for node in applys_between(inputs, outputs))
    mode = "NUMBA" if looped else pytensor.compile.Mode("py", "merge")
    function = pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")
    running = threading.Lock()  # A PyTensor function keeps its arrays in cells that all callers share.

    def call(*arrays: Array) -> Any:
        with running:
            return function(*arrays)

    return call
