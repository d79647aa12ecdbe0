"""Independence Metropolis where a mixture can stand in for the posterior, and NUTS where it cannot."""

from calibrant.inference.chains import Chains, Settings
from calibrant.inference.objective import Objective
from calibrant.inference.samplers import independence, nuts

_MOST_COORDINATES = 16


def run(objective: Objective, settings: Settings) -> Chains:
    if objective.layout.size <= _MOST_COORDINATES:
        history = independence.warm_up(objective, settings)
        if history[-1].efficiency > 0.04:
            chains = independence.run_after(history, objective, settings)
            if chains.record["mixed"]:
                return chains
    return nuts.run(objective, settings)
