"""The Gibbs sweeps of `RegimeSwitching` under its usual priors, between its parameters and their kernel."""

import numpy as np

from calibrant.inference.kernels import hmm_gibbs
from calibrant.inference.laws.hidden_markov.gaussian import NU_RANGE
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Values
from calibrant.inference.priors import Prior
from calibrant.inference.samplers.sweeps import Sweep

_STARTS = {"stationary": hmm_gibbs.STATIONARY, "uniform": hmm_gibbs.GIVEN, "estimated": hmm_gibbs.FLAT}


def has_usual_form(prior: Prior, default: Prior) -> bool:
    """Single numbers may differ from the default's. Arrays may not, as the sweep treats all regimes alike."""
    if (prior.family, prior.on, prior.arguments.keys()) != (
        default.family,
        default.on,
        default.arguments.keys(),
    ):
        return False
    pairs = ((value, default.arguments[name]) for name, value in prior.arguments.items())
    return all(np.array_equal(ours, usual) or np.ndim(ours) == np.ndim(usual) == 0 for ours, usual in pairs)


def gibbs_sweep(objective: Objective, initial: str, floor: float) -> Sweep:
    declared = {p.name: p for p in objective.layout.parameters}
    arguments = {name: p.prior.arguments for name, p in declared.items()}
    numbers = (
        *(arguments[name][key] for name in ("mean", "sd") for key in ("mu", "sigma")),
        floor * declared["sd"].unit,
        arguments["nu"]["lam"] if "nu" in declared else 0.0,
        *NU_RANGE,
    )
    priors = hmm_gibbs.Priors._make([*map(float, numbers), arguments["transition"]["a"], _STARTS[initial]])
    shared, size = (not declared["mean"].shape, not declared["sd"].shape), declared["transition"].shape[0]
    y = objective.data.y
    edges = objective.law({name: p.start for name, p in declared.items()}).edges(len(y))

    def sweep(values: Values, draws: int, thin: int, rng: np.random.Generator) -> Values:
        start = np.empty((size, size + 4))
        start[:, 0], start[:, 1], start[:, 4:] = values["mean"], values["sd"], values["transition"]
        start[:, 2], start[:, 3] = values.get("nu", np.inf), values.get("initial", 1 / size)
        rows = hmm_gibbs.sweep(y, edges, start, shared, priors, draws, thin, rng)
        order = np.argsort(rows[..., 0 if shared[1] else 1], axis=1)
        rows = np.take_along_axis(rows, order[..., None], axis=1)
        return {
            "mean": rows[:, 0, 0] if shared[0] else rows[..., 0],
            "sd": rows[:, 0, 1] if shared[1] else rows[..., 1],
            "nu": rows[:, 0, 2],
            "initial": rows[..., 3],
            "transition": np.take_along_axis(rows[..., 4:], order[:, None], axis=2),
        }

    return sweep
