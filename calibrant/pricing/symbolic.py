"""A surrogate as a PyTensor graph, so that it can sit inside a declared model or any PyMC model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.codec import Storable
from calibrant.inference.gp import RBF, Linear
from calibrant.pricing import designs
from calibrant.pricing.domain import Domain
from calibrant.pricing.emulator import Emulator, View
from calibrant.pricing.price import Price

_PROBES = 256
_DROPPED_SHARE = 0.01


def flatten(emulator: Emulator) -> dict[str, Array]:
    """The arrays from which `evaluate` works. They may reach a model as covariates.

    Many outputs are kept as their principal components, less those far smaller than the emulator's error.
    The variance is tabulated at probes: the GP's own dips at every node would only roughen a likelihood.
    Any patch is left out, from the mean and from the variance alike.
    """
    gp, dimensions = emulator.gp, emulator.gp.X.shape[1]
    if gp.kernel != Linear() + RBF():
        raise InputError('Only a surrogate with kernel="rbf" can be used inside a model.')
    probes = designs.sobol(_PROBES, dimensions, 0)
    variances = View(emulator.unpatched()).predict(probes)[1]
    typical = variances.mean(axis=0)

    _, sizes, basis = np.linalg.svd(gp.y, full_matrices=False)
    left_out = np.cumsum(sizes[::-1] ** 2)[::-1] / len(gp.y)
    basis = basis[: max(1, np.count_nonzero(left_out > _DROPPED_SHARE * (typical / emulator.scale**2).sum()))]

    evidence, trend = gp.evidence, gp.evidence.trend
    assert trend
    coefficients = evidence.coefficients @ basis.T
    return {
        "nodes": gp.X / gp.theta[-dimensions:],
        "lengths": gp.theta[-dimensions:].copy(),
        "weights": gp.theta[1] ** 2 * evidence.solved @ basis.T,
        "slopes": trend.slopes @ coefficients,
        "loadings": basis * emulator.scale,
        "level": emulator.centre + trend.intercepts @ coefficients @ basis * emulator.scale,
        "probes": probes,
        "doubt": (variances / typical).mean(axis=1),
        "variance": typical,
    }


def evaluate(arrays: Mapping[str, Tensor], cube: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance at cube points of shape (..., inputs), each of shape (..., outputs)."""
    closeness = pt.exp(-_squared_distances(cube / arrays["lengths"], arrays["nodes"]) / 2)
    components = pt.dot(closeness, arrays["weights"]) + pt.dot(cube, arrays["slopes"])
    reach = 2 / _PROBES ** (1 / cube.shape[-1].astype(float))
    nearness = 1 / (_squared_distances(cube, arrays["probes"]) + reach**2) ** 2
    doubt = pt.dot(nearness, arrays["doubt"]) / nearness.sum(axis=-1)
    return arrays["level"] + pt.dot(components, arrays["loadings"]), doubt[..., None] * arrays["variance"]


def _squared_distances(points: Tensor, others: Tensor) -> Tensor:
    return ((points[..., None, :] - others) ** 2).sum(axis=-1)


@dataclass(frozen=True)
class SymbolicSurrogate(Storable):
    """From variables or numbers by keyword to a `Price` of variables, whose mean is NaN outside the bounds.

    It holds its numbers as JSON text, so it may be a setting of a model, and is saved with that model's fits.
    """

    text: str = field(repr=False)

    @staticmethod
    def of(domain: Domain, layers: Sequence[Emulator], single: bool) -> "SymbolicSurrogate":
        arrays = [{name: array.tolist() for name, array in flatten(layer).items()} for layer in layers]
        described = {"bounds": domain.bounds, "scales": domain.scales, "layers": arrays, "single": single}
        return SymbolicSurrogate(json.dumps(described))

    def __call__(self, /, **inputs: Any) -> Price:
        stored = json.loads(self.text)
        domain = Domain(stored["bounds"], stored["scales"])
        values = [
            pt.as_tensor(x if isinstance(x, pt.TensorVariable) else np.asarray(x, float))
            for x in domain.in_order(inputs)
        ]
        columns = pt.broadcast_arrays(*(axis.to_cube(x) for axis, x in zip(domain.axes, values, strict=True)))
        cube = pt.stack(columns, axis=-1)
        parts = [
            evaluate({name: np.array(array) for name, array in layer.items()}, cube)
            for layer in stored["layers"]
        ]
        mean, variance = map(sum, zip(*parts, strict=True))
        price = pt.where((pt.abs(cube) <= 1 + 1e-9).all(axis=-1)[..., None], mean, np.nan), pt.sqrt(variance)
        return Price(*(part[..., 0] if stored["single"] else part for part in price))
