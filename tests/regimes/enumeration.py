"""The oracle: every path of regimes, weighed one by one with SciPy's densities."""

from itertools import product

import numpy as np
from scipy import special, stats

from calibrant.inference.laws import hidden_markov as hm

FAMILIES = ["gaussian", "shared", "student", "categorical", "multivariate", "autoregressive", "tabulated"]


def random_case(family, size, dates, rng, *, stationary=True, zeros=False):
    """A law, and data with gaps."""
    transition = rng.dirichlet(np.ones(size), size)
    chain = {"initial": None if stationary else rng.dirichlet(np.ones(size))}
    if zeros:
        transition = np.triu(transition) / np.triu(transition).sum(axis=1, keepdims=True)
        chain = {"initial": np.eye(size)[max(size - 2, 0)]}
    mean, sd, y = rng.normal(size=size), rng.uniform(0.5, 2, size), rng.normal(size=dates)
    if family == "categorical":
        law, y = (
            hm.CategoricalHMM(transition, rng.dirichlet(np.ones(3), size), **chain),
            rng.integers(3, size=dates) * 1.0,
        )
    elif family == "multivariate":
        roots = rng.normal(size=(size, 3, 6))
        law, y = (
            hm.MultivariateHMM(transition, rng.normal(size=(size, 3)), roots @ roots.mT, **chain),
            rng.normal(size=(dates, 3)),
        )
    else:
        law = {
            "gaussian": hm.GaussianHMM(transition, mean, sd, **chain),
            "shared": hm.GaussianHMM(transition, 0.3, 1.2, **chain),
            "student": hm.StudentHMM(transition, mean, sd, 4.5, **chain),
            "autoregressive": hm.AutoregressiveHMM(transition, mean, [0.5, -0.3], sd, **chain),
            "tabulated": hm.TabulatedHMM(transition, rng.normal(size=(dates, size)), **chain),
        }[family]
    y[rng.random(y.shape) < 0.15] = np.nan
    return law, y


def emitted(law, y, paths):
    """log p(y[t] | path), shape (paths, dates); zero where it is not scored."""
    if isinstance(law, hm.MultivariateHMM):
        table = np.zeros((len(y), law.regimes))
        for t, k in np.ndindex(table.shape):
            if (seen := ~np.isnan(y[t])).any():
                table[t, k] = stats.multivariate_normal.logpdf(
                    y[t, seen], law.mean[k, seen], law.covariance[k][seen][:, seen]
                )
        return table[np.arange(len(y)), paths]
    if isinstance(law, hm.TabulatedHMM):
        return law.log_densities[np.arange(len(y)), paths] * ~np.isnan(y)
    if isinstance(law, hm.CategoricalHMM):
        return np.log(law.emission[paths, np.nan_to_num(y).astype(int)]) * ~np.isnan(y)
    mean, sd = (np.broadcast_to(field, law.regimes)[paths] for field in (law.mean, law.sd))
    gaps = y - mean
    if isinstance(law, hm.AutoregressiveHMM):
        padded = np.pad(gaps, ((0, 0), (2, 0)), constant_values=np.nan)
        gaps = gaps - law.ar[0] * padded[:, 1:-1] - law.ar[1] * padded[:, :-2]
    if isinstance(law, hm.StudentHMM):
        return np.nan_to_num(stats.t.logpdf(gaps, law.nu, scale=sd / stats.t.std(law.nu)))
    return np.nan_to_num(stats.norm.logpdf(gaps, scale=sd))


class Enumeration:
    def __init__(self, law, y):
        self.paths = np.array(list(product(range(law.regimes), repeat=len(y))))
        initial = np.linalg.matrix_power(law.transition, 4096)[0] if law.initial is None else law.initial
        with np.errstate(divide="ignore"):
            prior = np.log(initial[self.paths[:, 0]]) + np.log(
                law.transition[self.paths[:, :-1], self.paths[:, 1:]]
            ).sum(axis=1)
        # Column t holds log p(path, y[:t]).
        self.joint = prior[:, None] + np.pad(emitted(law, y, self.paths).cumsum(axis=1), ((0, 0), (1, 0)))
        self.evidence = special.logsumexp(self.joint, axis=0)
        self.weights = np.exp(self.joint - self.evidence)
        self.indicators = np.eye(law.regimes)[self.paths]

    def probabilities(self, kind):
        columns = {
            "predicted": self.weights[:, :-1],
            "filtered": self.weights[:, 1:],
            "smoothed": self.weights[:, -1:],
        }
        return (columns[kind][..., None] * self.indicators).sum(axis=0)

    def pairwise(self):
        return np.einsum(
            "p,pti,ptj->tij", self.weights[:, -1], self.indicators[:, :-1], self.indicators[:, 1:]
        )
