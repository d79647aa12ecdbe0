"""Gaussian-process regression of several correlated outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_count
from calibrant.inference.arrays import Array
from calibrant.inference.data import Data
from calibrant.inference.fit import STATE_DRAWS, Fit
from calibrant.inference.gp import Kernel, fit_gp
from calibrant.inference.gp.checks import as_weights
from calibrant.inference.gp.coregional import shares_axes
from calibrant.inference.gp.data import append_rows, read_inputs, read_rows
from calibrant.inference.gp.kernel import as_kernel, column_spread
from calibrant.inference.gp.predictive import section, summarise
from calibrant.inference.laws.multi_output_gp import MultiOutputLaw
from calibrant.inference.model import Model
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.supports import Interval, Positive, Real

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_OUTPUTS = 30
MOST_FACTORISED = 8000
_STRETCHES = (0.05, 0.2, 5.0)


@dataclass(frozen=True)
class MultiOutputGaussianProcess(Model):
    """y[s] = mean[s] + f_s(x) + e[s], with cov(f_s(x), f_t(z)) = scale[s] scale[t] C[s, t] kernel(x, z).

    The data are `(X, Y)` or `(X, Y, noise_sd)`; Y has a column per output, with NaN where one is not seen.
    e[s] ~ N(0, noise_sd^2 + noise[s]^2), independently. The kernel's first amplitude is one. The
    correlation matrix C is built from `partial_correlation`, each pair's given the outputs before both.
    """

    kernel: Kernel | str = "rbf"

    observes: ClassVar = "other"
    sampler: ClassVar = "collapsed"

    def __post_init__(self) -> None:
        as_kernel(self.kernel)

    def parameters(self, data: Data) -> Sequence[Parameter]:
        names, level, sd = _outputs(data), *_levels(data)
        each, pairs = {"output": names}, {"pair": [f"{a} ~ {b}" for a, b in combinations(names, 2)]}
        uniform = Prior("Beta", on="(x+1)/2", alpha=1.0, beta=1.0)
        own = as_kernel(self.kernel).parameters(data.covariates["inputs"], 1.0, data.details["inputs"])
        log_normal, half_normal = Prior("LogNormal", mu=np.log(sd), sigma=1.5), Prior("HalfNormal", sigma=sd)
        normal, pair_count = Prior("Normal", mu=level, sigma=3 * sd), len(pairs["pair"])
        return [
            *own[1:],
            Parameter("scale", Positive(), log_normal, sd, unit=sd, axes=each),
            Parameter("partial_correlation", Interval(-1.0, 1.0), uniform, np.zeros(pair_count), axes=pairs),
            Parameter("noise", Positive(closed=True), half_normal, 0.3 * sd, unit=sd, axes=each),
            Parameter("mean", Real(), normal, level, unit=sd, origin=level, axes=each),
        ]

    def law(self, p: Values, covariates: Values) -> MultiOutputLaw:
        kernel, x = as_kernel(self.kernel), covariates["inputs"] - covariates["centre"]
        theta, tasks = kernel.pack(p | {kernel.names[0]: 1.0}), (p["scale"], p["partial_correlation"])
        return MultiOutputLaw(kernel, theta, x, *tasks, p["mean"], p["noise"], covariates["known"])

    def prepare(self, raw: Any) -> Data:
        return _checked(read_rows(raw, several=True))

    def extend(self, data: Data, new: Any) -> Data:
        return _checked(append_rows(data, new))

    def blank(self, n: int) -> Data:
        raise InputError("A Gaussian process is simulated at inputs; pass like=(X, Y).")

    def check_estimable(self, data: Data) -> None:
        for name, column in zip(_outputs(data), data.y.T, strict=True):
            if len(np.unique(column[~np.isnan(column)])) < 3:
                raise InputError(f"The output {name} has fewer than 3 distinct values.")

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """From a GP of the output that is seen most often, and from short and long length scales."""
        (level, sd), kernel = _levels(data), as_kernel(self.kernel)
        declared = {p.name: p.start for p in layout.parameters}
        column = (~np.isnan(data.y)).sum(axis=0).argmax()
        seen, x = ~np.isnan(data.y[:, column]), data.covariates["inputs"] - data.covariates["centre"]
        alone = fit_gp(kernel, x[seen], ((data.y - level) / sd)[seen, column], noise=None)
        first = alone.theta[0]
        found = {
            name: value / first if name.endswith("amplitude") else value
            for name, value in alone.params.items()
        }
        yield declared | found | {"scale": first * sd, "noise": max(np.sqrt(alone.noise), 0.01) * sd}
        yield declared
        lengths = [slot.name for slot in kernel.plan(x.shape[1]).slots if slot.role == "length"]
        for stretch in _STRETCHES if set(lengths) - set(layout.fixed) else ():
            yield declared | {name: stretch * declared[name] for name in lengths}

    def predict(self, fit: Fit, inputs: Any, **options: Any) -> pd.DataFrame:
        """`mean` and `sd`, each with a column per output; given `weights`, of the weighted sum alone.

        `level` adds the band `lower` to `upper`, and a posterior is mixed over up to `draws` of its draws.
        """
        return _predict(fit, inputs, **options)

    def task_covariance(self, fit: Fit) -> pd.DataFrame:
        """scale[s] scale[t] C[s, t]; for a posterior, its mean."""
        names = _outputs(fit.data)
        return pd.DataFrame(np.mean([law.tasks for law in fit.laws(STATE_DRAWS)], axis=0), names, names)

    def plot(self, fit: Fit, level: float = 0.95) -> "Figure":
        """Each output's band along the first input."""
        from calibrant.plots.gp import Panel, plot_bands

        (label, points), inputs = section(fit.data, 0), fit.data.covariates["inputs"]
        bands = fit.predict(points, level=level).set_axis(points[:, 0]).swaplevel(axis=1)
        panels = [
            Panel(label, inputs[:, 0], name, y, {fit.record["method"]: bands[name]})
            for name, y in zip(_outputs(fit.data), fit.data.y.T, strict=True)
        ]
        return plot_bands(panels, level, inputs.shape[1] > 1)


def _predict(
    fit: Fit, inputs: Any, weights: Any = None, level: float | None = None, draws: int = STATE_DRAWS
) -> pd.DataFrame:
    names, (points, index) = _outputs(fit.data), read_inputs(fit.data, inputs)
    mixes = np.eye(len(names)) if weights is None else _read_weights(weights, names)[:, None]
    points = points - fit.data.covariates["centre"]
    means, sds = np.stack([law.predict(fit.data.y, points, mixes) for law in fit.laws(draws)], axis=-1)
    tables = [summarise(means[:, k], sds[:, k], level, index) for k in range(mixes.shape[1])]
    if weights is not None:
        return tables[0]
    return pd.concat(tables, axis=1, keys=names).swaplevel(axis=1)[list(tables[0].columns)]


def _read_weights(weights: Any, names: Sequence[str]) -> Array:
    if isinstance(weights, Mapping | pd.Series):
        held = {str(name): weight for name, weight in weights.items()}
        if unknown := [name for name in held if name not in names]:
            raise InputError(f"No output is named {unknown[0]!r}; the outputs are {', '.join(names)}.")
        weights = [held.get(name, 0.0) for name in names]
    return as_weights(weights, len(names))


def _outputs(data: Data) -> list[str]:
    return data.details["columns"] or [str(column) for column in range(data.y.shape[1])]


def _levels(data: Data) -> Array:
    """Each output's mean and sd."""
    seen = [column[~np.isnan(column), None] for column in data.y.T]
    return np.array([(column.mean(), column_spread(column)[0]) for column in seen]).T


def _checked(data: Data) -> Data:
    check_count("The number of outputs", data.y.shape[1], 2, MOST_OUTPUTS)
    if (empty := np.isnan(data.y).all(axis=0)).any():
        raise InputError(f"The output {_outputs(data)[empty.argmax()]} has no values.")
    complete = shares_axes(~np.isnan(data.y.T), np.broadcast_to(data.covariates["known"], data.y.shape).T)
    if (size := len(data) if complete else max(len(data), data.observed.size)) > MOST_FACTORISED:
        raise InputError(
            f"These data need a matrix of {size:,} rows, and the limit is {MOST_FACTORISED:,}; "
            "cb.gp.MultiOutputGP takes the scalable solvers."
        )
    return data
