"""The calibration study: simulate from known parameters, fit, and compare, many times over."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_count, check_level
from calibrant.inference.arrays import Seed, whole_seed
from calibrant.inference.data import MOST_OBSERVATIONS, Data
from calibrant.inference.model import Model
from calibrant.inference.parameter import Values
from calibrant.progress import progress
from calibrant.risk.cluster import Failure, map_jobs
from calibrant.risk.study_design import has_inputs, resized, simulated, true_values, with_frozen_priors
from calibrant.risk.study_results import Study
from calibrant.risk.study_trial import LOGLIK, Key, Outcome, Recipe, Trial, run_trial

SIZES = (100, 250, 1000)
MOST_SIZES, MOST_REPLICATIONS = 20, 10_000


def study(
    model: Model,
    params: Any = None,
    sizes: int | Sequence[int] | None = None,
    replications: int = 100,
    *,
    sbc: int | None = None,
    like: Any = None,
    level: float = 0.9,
    var_level: float = 0.99,
    draws: int = 500,
    chains: int = 4,
    sampler: str | None = None,
    sampler_options: Mapping[str, Any] | None = None,
    seed: Seed = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Study:
    """Run two experiments at each of `sizes`. A seed gives the same figures on any number of workers.

    Recovery fits `replications` data sets from the true `params` by MLE and by MCMC, as a user would.
    Simulation-based calibration draws `sbc` truths (by default as many) from the priors, and ranks each
    among its posterior's draws. Either count may be zero.

    `like` is data as `cb.mle` takes it. It gives a model's inputs, the scale of the priors that are drawn
    from, and by its MLE any parameter that `params` leaves out.
    """
    if not isinstance(model, Model):
        raise InputError(f"A study takes a model, such as cb.StochasticVolatility(), not {model!r:.60}.")
    sbc = replications if sbc is None else sbc
    check_count("replications", replications, 0, MOST_REPLICATIONS)
    check_count("sbc", sbc, 0 if replications else 1, MOST_REPLICATIONS)
    check_count("draws", draws, 10, 10**6)
    check_count("chains", chains, 1, 1000)
    check_level(level)
    check_level(var_level, "var_level")
    recipe = Recipe(whole_seed(seed), level, var_level, draws, chains, sampler, dict(sampler_options or {}))
    given = None if like is None else model.read(like)
    sizes = _checked_sizes(sizes, given)
    truth = true_values(model, params, given) if replications or given is None else {}
    rng = np.random.default_rng(recipe.seed)
    reference = simulated(model, model.blank(sizes[-1]), truth, rng) if given is None else given
    if not model.layout(reference).size:
        raise InputError("Every parameter is fixed, so there is nothing to study.")
    frozen, trials = with_frozen_priors(model, reference), list[Trial]()
    for size in sizes:
        rows = resized(reference, size)
        model.check_estimable(rows)
        for number in range(replications):
            keys = Key("recovery", size, number, "mle"), Key("recovery", size, number, "mcmc")
            trials += [Trial(key, model, rows, truth, recipe) for key in keys]
        for number, drawn in enumerate(_prior_draws(frozen, rows, sbc, recipe.seed)):
            trials.append(Trial(Key("sbc", size, number, "mcmc"), frozen, rows, drawn, recipe))
    return Study(model, reference, recipe, *_tabulate(trials, _run(trials, workers, scheduler)))


def _checked_sizes(sizes: Any, like: Data | None) -> list[int]:
    if sizes is None:
        sizes = len(like) if like is not None and has_inputs(like) else SIZES
    listed = list(sizes) if np.ndim(sizes) else [sizes]
    check_count("The number of sizes", len(listed), 1, MOST_SIZES)
    for size in listed:
        check_count("A size", size, 1, MOST_OBSERVATIONS)
    return sorted(set(map(int, listed)))


def _prior_draws(model: Model, rows: Data, count: int, seed: int) -> Iterator[Values]:
    if count:
        from calibrant.inference.pymc_model import draw_from_priors

        # A spawned stream, so that it is none of those that the trials simulate with.
        drawn = draw_from_priors(
            model.layout(rows), count, np.random.default_rng([seed, len(rows)]).spawn(1)[0]
        )
        yield from ({name: values[number] for name, values in drawn.items()} for number in range(count))


def _run(trials: list[Trial], workers: int | None, scheduler: str | None) -> list[Outcome | Failure]:
    finished = {}
    with progress("Simulating and fitting", len(trials)) as advance:
        for position, outcome in map_jobs(run_trial, trials, workers, scheduler):
            finished[position] = outcome
            advance(1)
    outcomes = [finished[position] for position in range(len(trials))]
    sampled = [outcome for trial, outcome in zip(trials, outcomes, strict=True) if trial.key.method == "mcmc"]
    reasons = [outcome.reason for outcome in sampled if isinstance(outcome, Failure)]
    if len(reasons) == len(sampled):
        raise InputError(f"No posterior could be sampled: {reasons[0]}")
    return outcomes


def _tabulate(trials: list[Trial], outcomes: list[Outcome | Failure]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row per fit, and a row per fit and free parameter. A failed fit keeps its rows, left empty."""
    fits, estimates, layouts = [], [], {}
    for trial, outcome in zip(trials, outcomes, strict=True):
        key = trial.key._asdict()
        if trial.key.size not in layouts:
            layouts[trial.key.size] = trial.model.layout(trial.rows)
        layout = layouts[trial.key.size]
        found = {} if isinstance(outcome, Failure) else outcome.by_parameter.to_dict("index")
        fits.append(key | ({"failure": outcome.reason} if isinstance(outcome, Failure) else outcome.facts))
        truths = dict(pd.Series(layout.flatten(trial.truth), layout.labels)[layout.is_free])
        for name, truth in (truths | ({LOGLIK: np.nan} if trial.key.experiment == "sbc" else {})).items():
            estimates.append(key | {"parameter": name, "truth": truth} | found.get(name, {}))
    return (
        pd.DataFrame(fits, columns=[*Key._fields, "failure", "flag", "sampler", "exceedance", "seconds"]),
        pd.DataFrame(
            estimates, columns=[*Key._fields, "parameter", "truth", "estimate", "lower", "upper", "rank"]
        ),
    )
