"""Kernels as differentiable PyTensor Ops, for users' own PyMC models.

Compiled graphs call back to these Ops instead of embedding their kernels. That costs microseconds, keeps
compilation short, and means that PyTensor's cache never holds an outdated kernel.
"""

import hashlib
import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, register_funcify_and_cache_key

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.compiled import law_settings, symbolic_fields, with_arrays
from calibrant.inference.laws.base import Law


class KernelOp(Op):
    """An Op whose `perform` runs a kernel."""


@register_funcify_and_cache_key(KernelOp)
def _call_back(op: KernelOp, node: Apply, **_: Any) -> tuple[Any, str | None]:
    # The cached function keeps its own copy of the node, so that copy must not drag the graph along.
    bare = Apply(
        op, [variable.type() for variable in node.inputs], [variable.type() for variable in node.outputs]
    )
    with warnings.catch_warnings(action="ignore"):
        function = generate_fallback_impl(op, bare)
    try:
        identity = pickle.dumps((type(op), op._props(), [str(variable.type) for variable in node.outputs]))
    except (pickle.PicklingError, AttributeError):
        return function, None
    return function, hashlib.sha256(identity).hexdigest()


class LogDensity(KernelOp):
    """(y, *arrays) -> (log-density, *its gradient for each array)."""

    __props__ = ("law", "settings", "names")

    def __init__(self, law: type[Law], settings: tuple[tuple[str, Any], ...], names: tuple[str, ...]) -> None:
        self.law, self.settings, self.names = law, settings, names

    def __str__(self) -> str:
        return f"{self.law.__name__}LogDensity"

    def make_node(self, y: Tensor, *arrays: Tensor) -> Apply:
        gradients = [pt.tensor(shape=array.type.shape) for array in arrays]
        return Apply(self, [pt.as_tensor(y).astype(float), *arrays], [pt.dscalar(), *gradients])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        y, *arrays = map(np.array, inputs)
        value, gradient = with_arrays(self.law, dict(self.settings), self.names, arrays).log_density_gradient(
            y
        )
        finite = np.isfinite(value)
        outputs[0][0] = np.array(value if finite else -np.inf)
        for output, name, array in zip(outputs[1:], self.names, arrays, strict=True):
            # A field that the law does not differentiate gets NaN, which cannot pass for a gradient.
            output[0] = np.full(array.shape, gradient.get(name, np.nan) if finite else 0.0, dtype=float)

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            return [
                grad_not_implemented(self, position, variable) for position, variable in enumerate(inputs)
            ]
        return [grad_not_implemented(self, 0, inputs[0]), *(cotangents[0] * slope for slope in outputs[1:])]


def log_density(law: Law, y: Tensor) -> Tensor:
    """The symbolic log-density of a law whose fields are variables, numbers, or both."""
    settings = law_settings(law)
    constants = {
        name: pt.as_tensor(settings.pop(name))
        for name in list(settings)
        if isinstance(settings[name], np.ndarray)
    }
    arrays = symbolic_fields(law) | constants
    op = LogDensity(type(law), tuple(settings.items()), tuple(arrays))
    return op(y, *arrays.values(), return_list=True)[0]
