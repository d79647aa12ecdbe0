"""The No-U-Turn sampler, by nutpie, on the marginal posterior and its analytic gradient.

Up to a moderate size, the coordinates are first whitened by the Laplace approximation, which gives a
dense mass matrix from the first step.
"""

from typing import Any

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.chains import Chains, Settings, laplace_covariance, posterior_mode
from calibrant.inference.objective import Objective
from calibrant.progress import progress

_MOST_WHITENED = 200
_MOST_STEPS = 2**10 - 1
_STATS = {"diverging": "diverging", "lp": "logp", "energy": "energy", "n_steps": "n_steps"}


def run(
    objective: Objective, settings: Settings, *, tune: int = 400, target_accept: float | None = None
) -> Chains:
    """Unless `target_accept` is given, chains that diverge or do not mix run again with smaller steps."""
    size = objective.layout.size
    if size <= _MOST_WHITENED:
        centre = posterior_mode(objective, settings.rng)
        root = np.linalg.cholesky(laplace_covariance(objective, centre))
    else:
        centre, root = objective.starts(settings.rng)[0], None
    attempts = [(0.8, 1), (0.95, 2), (0.995, 3)] if target_accept is None else [(target_accept, 1)]
    for acceptance, thin in attempts:
        chains = _sample(objective, settings, centre, root, tune * thin, acceptance, thin)
        # Where trajectories already run to their limit, smaller steps only cover less ground.
        if chains.mixed(objective) or np.median(chains.stats["n_steps"]) >= _MOST_STEPS:
            break
    return chains


def _sample(
    objective: Objective,
    settings: Settings,
    centre: Array,
    root: Array | None,
    tune: int,
    acceptance: float,
    thin: int,
) -> Chains:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def locate(x: Array) -> Array:
        return centre + (x if root is None else root @ x)

    def log_density(x: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            value, slope = objective.log_posterior_gradient(locate(x))
        return value, slope if root is None else slope @ root

    size, draws = len(centre), settings.draws * thin
    objective.log_posterior_gradient(centre)  # Compile before the threads start.
    target = from_pyfunc(
        size,
        lambda: log_density,
        lambda *seeds: lambda x: {"free": locate(x)},
        [np.dtype(float)],
        [(size,)],
        ["free"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).normal(
            0, 0.1 if root is None else 1, size
        ),
    )
    with progress("Sampling (NUTS)"):
        trace: Any = nutpie.sample(
            target,
            draws=draws,
            tune=tune,
            chains=settings.chains,
            cores=settings.cores,
            seed=int(settings.rng.integers(2**31)),
            target_accept=acceptance,
            save_warmup=False,
            progress_bar=False,
        )
    free = trace.posterior["free"].to_numpy()
    # nutpie answers Ctrl-C with the draws that it has so far.
    if free.shape[:2] != (settings.chains, draws) or np.isnan(free).any():
        raise KeyboardInterrupt
    stats = {
        name: trace.sample_stats[theirs].to_numpy().reshape(settings.chains, -1, thin)
        for name, theirs in _STATS.items()
    }
    kept = {
        name: values.any(axis=-1) if name == "diverging" else values[..., -1]
        for name, values in stats.items()
    }
    return Chains(
        free[:, thin - 1 :: thin], kept, {"sampler": "nuts", "target_accept": acceptance, "thin": thin}
    )
