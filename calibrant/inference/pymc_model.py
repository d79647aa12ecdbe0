"""A declaration as a plain PyMC model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from calibrant.errors import InputError
from calibrant.inference.arrays import Array, Tensor
from calibrant.inference.compiled import law_settings, symbolic_fields, with_arrays
from calibrant.inference.data import Data
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import TRANSFORMS
from calibrant.inference.supports import Ordered


class SupportTransform(Transform):
    """Makes PyMC sample a parameter in the same free coordinates as Calibrant."""

    name = "free"

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter
        self.ndim_supp = len(parameter.shape)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.parameter.unconstrain(value)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.parameter.constrain(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        units = np.broadcast_to(self.parameter.unit, self.parameter.shape)
        return self.parameter.support.log_jacobian(value).sum() + np.log(units).sum()


def declare_parameters(layout: Layout) -> Values:
    """Add each parameter to the PyMC model in context, under its prior or as fixed data."""
    model = pm.modelcontext(None)
    variables = {}
    for p in layout.parameters:
        model.add_coords({axis: list(labels) for axis, labels in p.coords.items()})
        dims = tuple(p.coords) or None
        if p.name in layout.fixed:
            variables[p.name] = pm.Data(p.name, layout.fixed[p.name], dims=dims)
            continue
        options = {
            "default_transform": SupportTransform(p),
            "initval": np.asarray(p.start, float),
            "dims": dims,
        }
        variables[p.name] = model.register_rv(_prior_variable(p), p.name, **options)
    return variables


def _prior_variable(p: Parameter) -> Tensor:
    if p.prior.on == "x" and not isinstance(p.support, Ordered):
        return p.prior.distribution(shape=p.shape)

    def draw(size: Tensor) -> Tensor:
        value = TRANSFORMS[p.prior.on].inverse(p.prior.distribution(size=size))
        return pt.sort(value, axis=-1) if isinstance(p.support, Ordered) and value.ndim else value

    return pm.CustomDist.dist(
        dist=draw,
        logp=lambda value: p.prior.log_density(value),
        support_point=lambda variable, size: pt.full_like(variable, p.start),
        shape=p.shape,
        class_name=p.prior.family,
    )


def marginal_model(model: Model, data: Data) -> pm.Model:
    """Priors, and one observed variable `y` whose hidden states are integrated out."""
    with pm.Model() as pymc_model:
        values = declare_parameters(model.layout(data))
        law = model.law(values, {name: pm.Data(name, array) for name, array in data.covariates.items()})
        fields = symbolic_fields(law)
        names, settings, cls = list(fields), law_settings(law), type(law)

        def logp(y: Tensor, *arrays: Tensor) -> Tensor:
            return replace(law, **dict(zip(names, arrays, strict=True))).logp(y)

        def random(*arrays: Array, rng: np.random.Generator) -> Array:
            return with_arrays(cls, settings, names, [np.array(a) for a in arrays]).simulate(len(data), rng)

        observe("y", data.y, list(fields.values()), logp, random, cls.__name__)
    return pymc_model


def observe(
    name: str,
    y: Array,
    inputs: list[Tensor],
    logp: Callable[..., Tensor],
    random: Callable[..., Array],
    label: str,
) -> Tensor:
    """Observe all of `y` as one draw of a joint law. NaN stays in, for the law to treat as missing."""
    core = [",".join(f"i{position}_{axis}" for axis in range(x.ndim)) for position, x in enumerate(inputs)]
    rows = ",".join(f"o{axis}" for axis in range(y.ndim))
    # The first input only tells PyMC the shape of a draw.
    variable = pm.CustomDist.dist(
        pt.zeros(y.shape),
        *inputs,
        logp=lambda value, _, *arrays: logp(value, *arrays),
        random=lambda _, *arrays, rng, size: random(*arrays, rng=rng),
        signature=f"({'),('.join([rows, *core])})->({rows})",
        class_name=label,
    )
    return pm.modelcontext(None).register_rv(variable, name, observed=pt.as_tensor(y))


def draw_from_priors(layout: Layout, count: int, rng: np.random.Generator) -> Values:
    """`count` draws of every parameter from its prior, cut to its support."""
    values = {name: np.tile(value, (count,) + (1,) * value.ndim) for name, value in layout.fixed.items()}
    return values | {p.name: _draw_within_support(p, count, rng) for p in layout.free}


def _draw_within_support(p: Parameter, count: int, rng: np.random.Generator) -> Array:
    for batch in (20 * max(count, 10), 500 * max(count, 10)):
        drawn = pm.draw(p.prior.distribution(shape=(batch, *p.shape)), random_seed=rng, mode="FAST_COMPILE")
        drawn = TRANSFORMS[p.prior.on].inverse(drawn)
        # Sorting cuts a prior to the ordered region only if all entries share it.
        if isinstance(p.support, Ordered) and not any(np.ptp(value) for value in p.prior.arguments.values()):
            drawn = np.sort(drawn, axis=-1)
        with np.errstate(invalid="ignore", divide="ignore"):
            inside = np.isfinite(p.unconstrain(drawn)).reshape(batch, -1).all(axis=1)
        if inside.sum() >= count:
            return drawn[inside][:count]
    raise InputError(f"Too little of the prior {p.prior.describe(p.name)} lies in the support {p.support}.")
