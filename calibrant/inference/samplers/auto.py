"""Independence Metropolis where a mixture can stand in for the posterior, and NUTS where it cannot."""

from calibrant.inference.chains import Chains, Settings
from calibrant.inference.objective import Objective
from calibrant.inference.samplers import independence, nuts
from calibrant.inference.walking import walk_on

MOST_COORDINATES = 16


def run(objective: Objective, settings: Settings) -> Chains:
    if objective.layout.size <= MOST_COORDINATES:
        return run_after(independence.warm_up(objective, settings), objective, settings)
    return nuts.run(objective, settings)


def run_after(history: list[independence.Batch], objective: Objective, settings: Settings) -> Chains:
    """Each method takes over only if the one before it does not mix."""
    if history[-1].efficiency > 0.02:
        chains = independence.run_after(history, objective, settings, attempts=2)
        if not chains.record["mixed"]:
            chains = walk_on(chains, objective, settings)
        if chains.record["mixed"]:
            return chains
    return nuts.run(objective, settings)
