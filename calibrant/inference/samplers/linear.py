"""Linear models: independent draws for one series, Gibbs for a table, and `auto` where neither is exact."""

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.linear import Linear, NormalProblem
from calibrant.inference.linear_draws import independent_draws
from calibrant.inference.objective import Objective
from calibrant.inference.pooling import gibbs_draws
from calibrant.inference.samplers import auto

_MOST_SERIES_WITHOUT_GIBBS = 50


def run(objective: Objective, settings: Settings) -> Chains:
    model, series = objective.model, objective.data.y[0].size
    if not isinstance(model, Linear):
        raise InputError(f"The linear sampler takes linear regressions only, not {type(model).__name__}.")
    problem = NormalProblem.of(objective) if model.tails == "normal" else None
    if problem is None:
        if series > _MOST_SERIES_WITHOUT_GIBBS:
            raise InputError(
                f"More than {_MOST_SERIES_WITHOUT_GIBBS} series need normal errors and normal priors on the "
                'coefficients; pass sampler="nuts" to wait for the general sampler.'
            )
        return auto.run(objective, settings)
    shape = (settings.chains, settings.draws)
    stats: dict[str, np.ndarray] = {}
    if series == 1:
        values, name = independent_draws(problem, shape, settings.rng), "independent draws"
    else:
        (values, stats), name = gibbs_draws(problem, shape, settings.rng), "collapsed Gibbs"
    return Chains(objective.layout.unconstrain(values, shape), stats, {"sampler": name})
