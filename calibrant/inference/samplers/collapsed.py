"""A multi-output GP's posterior, with its means integrated out and then drawn exactly.

A mean is known to within the noise where an output's scale is small or its length scale short, and only to
within the scale elsewhere. No proposal follows that funnel, but under a normal prior it has a closed form.
Weak data also leave peaks at several length scales, so warm-up begins at each.
"""

from dataclasses import replace

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.chains import Chains, Settings
from calibrant.inference.draw_graphs import free_log_priors
from calibrant.inference.laws.multi_output_gp import MultiOutputLaw
from calibrant.inference.linear import normal_arguments
from calibrant.inference.objective import Objective
from calibrant.inference.parallel import thread_map
from calibrant.inference.parameter import Layout, Values
from calibrant.inference.samplers import auto, independence, nuts


class Marginal(Objective):
    """The objective of every parameter but `mean`, which is normal with the given centre and sd."""

    def __init__(self, joint: Objective, centre: Array, sd: Array) -> None:
        super().__init__(joint.model, joint.data)
        self.layout, self._sd = Layout(joint.layout.parameters, joint.layout.fixed | {"mean": centre}), sd

    def law(self, values: Values) -> MultiOutputLaw:
        return replace(super().law(values), mean_sd=self._sd)


def run(objective: Objective, settings: Settings) -> Chains:
    """Means that are fixed, alone free, or under a prior that is not normal are sampled like the rest."""
    layout = objective.layout
    if not isinstance(objective.law(layout.constrain(np.zeros(layout.size))), MultiOutputLaw):
        raise InputError(
            f"The collapsed sampler takes multi-output GPs only, not {type(objective.model).__name__}."
        )
    means = [p for p in layout.free if p.name == "mean" and p.prior.family == "Normal"]
    prior = normal_arguments(means[0]) if means and len(layout.free) > 1 else None
    if prior is None:
        return _sample(objective, settings)
    marginal = Marginal(objective, *prior)
    return _with_means(_sample(marginal, settings), marginal, objective, settings)


def _sample(objective: Objective, settings: Settings) -> Chains:
    if objective.layout.size > auto.MOST_COORDINATES:
        return nuts.run(objective, settings)
    history = independence.warm_up_at_modes(objective, settings, objective.starts(settings.rng))
    return auto.run_after(history, objective, settings)


def _with_means(chains: Chains, marginal: Marginal, joint: Objective, settings: Settings) -> Chains:
    shape, y = chains.free.shape[:2], joint.data.y
    points = chains.free.reshape(-1, marginal.layout.size)
    values, normals = (
        marginal.layout.constrain(points),
        settings.rng.standard_normal((len(points), y.shape[1])),
    )
    # The draws of a chain that stayed where it was share one factorisation.
    stays = np.split(np.arange(len(points)), 1 + np.flatnonzero(np.diff(points, axis=0).any(axis=1)))

    def draw(rows: Array) -> tuple[Array, Array]:
        return marginal.law({name: x[rows[0]] for name, x in values.items()}).draw_means(y, normals[rows])

    means, loglik = map(np.concatenate, zip(*thread_map(draw, stays, settings.cores), strict=True))
    free = joint.layout.unconstrain(values | {"mean": means}, (len(points),))
    stats = {"loglik": loglik, "lp": loglik + free_log_priors(joint, free)}
    return Chains(
        free.reshape(*shape, -1),
        chains.stats | {name: x.reshape(shape) for name, x in stats.items()},
        chains.record,
    )
