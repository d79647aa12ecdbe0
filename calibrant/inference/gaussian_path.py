"""A PyMC transform that samples a latent path as white noise around its approximate posterior."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply

from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.kernels import tridiagonal
from calibrant.inference.ops import KernelOp


class Colour(KernelOp):
    """`tridiagonal.colour`."""

    __props__ = ()

    def make_node(self, *inputs: Tensor) -> Apply:
        noise = pt.as_tensor(inputs[-1])
        return Apply(
            self, list(map(pt.as_tensor, inputs)), [noise.type(), pt.dscalar(), noise.type(), noise.type()]
        )

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        for output, value in zip(
            outputs, tridiagonal.colour(*map(np.ascontiguousarray, inputs)), strict=True
        ):
            output[0] = np.asarray(value)

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        slopes = (
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs[:2], cotangents, strict=False)
        )
        return ColourAdjoint()(inputs[1], inputs[3], outputs[0], *outputs[2:], *slopes)


class ColourAdjoint(KernelOp):
    """`tridiagonal.colour_adjoint`."""

    __props__ = ()

    def make_node(self, beside: Tensor, noise: Tensor, *rest: Tensor) -> Apply:
        return Apply(self, [beside, noise, *rest], [noise.type(), beside.type(), noise.type(), noise.type()])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        slopes = tridiagonal.colour_adjoint(*map(np.ascontiguousarray, inputs[:-1]), float(inputs[-1]))
        for output, value in zip(outputs, slopes, strict=True):
            output[0] = value


class Whitened(Transform):
    """`approximate` maps the variable's parameters to a Gaussian guess at its posterior: the precision's
    diagonal and off-diagonal, and the precision times the mean. A poor guess costs speed, never accuracy.
    """

    name = "whitened"
    ndim_supp = 1

    def __init__(self, approximate: Callable[..., tuple[Tensor, Tensor, Tensor]]) -> None:
        self._approximate = approximate

    def backward(self, value: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return Colour()(*self._approximate(*parameters), value)[0]

    def log_jac_det(self, value: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return Colour()(*self._approximate(*parameters), value)[1]

    def forward(self, value: Tensor, rng: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        diagonal, beside, linear = self._approximate(*parameters)
        _, _, inverse, reduced = Colour()(diagonal, beside, linear, pt.zeros_like(value))
        return (value[:-1].inc(beside * inverse[:-1] * value[1:]) - reduced * inverse) / pt.sqrt(inverse)
