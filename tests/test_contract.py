"""What every model promises: any unit, a true gradient, a matching simulator, seeds, and saved fits."""

import inspect
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.inference.codec import subclasses
from calibrant.inference.laws.base import SeriesLaw
from calibrant.inference.objective import Objective
from tests.cases import CASES, PRESETS, each, point_fit, posterior

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")


def test_every_model_has_a_case():
    for name in cb.__all__:
        getattr(cb, name)
    ours = {cls for cls in subclasses(cb.Model) if cls.__module__.startswith("calibrant.")}
    assert {type(case.model) for case in CASES.values()} == {
        cls for cls in ours if not inspect.isabstract(cls)
    }


@each(lambda case: case.in_unit)
@pytest.mark.parametrize("unit", [100, 10_000])
def test_the_unit_changes_nothing(name, unit):
    case, fit = CASES[name], point_fit(name)
    scaled = case.scaled(unit).mle()
    # Values that a model conditions on have no density, and a diffuse state's first has a flat one.
    law = fit.laws(1)[0]
    counted = np.sum(~np.isclose(law.log_density_terms(fit.data.y), 0)) * fit.data.y[0].size
    counted -= len(getattr(law, "diffuse", ())) * ("inputs" not in case.in_unit)
    assert scaled.loglik + counted * np.log(unit) * ("y" in case.in_unit) == pytest.approx(
        fit.loglik, abs=1e-3
    )
    # The free coordinates carry no unit, so nor may the shape of their prior.
    points = np.clip(fit.free, -3, 3) + np.random.default_rng(0).normal(0, 0.1, (3, len(fit.free)))
    assert np.ptp([scaled.objective.log_prior(at) - fit.objective.log_prior(at) for at in points]) < 1e-3
    if name in PRESETS:
        assert scaled.forecast().var(0.99) / unit == pytest.approx(fit.forecast().var(0.99), rel=1e-3)


@each()
def test_gradient_matches_differences(name):
    objective = point_fit(name).objective
    free = objective.starts(np.random.default_rng(0))[0] + 0.05
    differences = [
        (objective.loglik(free + step) - objective.loglik(free - step)) / 2e-5
        for step in 1e-5 * np.eye(len(free))
    ]
    assert objective.loglik_gradient(free)[1] == pytest.approx(differences, rel=1e-4, abs=1e-4)


@each()
def test_simulated_data_have_a_mean_score_of_zero(name):
    fit = point_fit(name)
    # Near a bound the score is too skewed for its mean to settle.
    free = np.where(fit.uncertainty.at_bound, np.clip(fit.free, -3, 3), fit.free)
    values, scores = fit.layout.constrain(free), []
    for seed in range(60):
        y = cb.simulate(fit.model, values, seed=seed, like=fit.data)
        objective = Objective(fit.model, replace(fit.data, y=y))
        objective.layout = fit.layout
        loglik, score = objective.loglik_gradient(free)
        assert np.isfinite(loglik)
        scores.append(score)
    scores = np.array(scores)
    assert (np.abs(scores.mean(axis=0)) <= 4 * scores.std(axis=0) / 60**0.5).all()


def outputs(fit, case):
    """What a user would ask of this kind of fit."""
    if isinstance(fit.laws(1)[0], SeriesLaw):
        ahead = [] if case.inputs is not None else [fit.forecast(3, seed=1, paths=200).paths.reshape(200, -1)]
        return [fit.states("smoothed", draws=4), *map(pd.DataFrame, ahead)]
    return [fit.predict((case.y if case.inputs is None else case.inputs)[:5])]


@each()
def test_seeds_repeat_and_saved_fits_reload_whole(name, tmp_path):
    case, point = CASES[name], point_fit(name)
    sampled = posterior(name)
    assert sampled.flat_draws.equals(posterior(name, cores=2).flat_draws)
    for fit in (sampled, point):
        loaded = cb.load(fit.save(tmp_path / "fit.nc"))
        assert (loaded.model, loaded.data.digest, repr(loaded)) == (fit.model, fit.data.digest, repr(fit))
        assert loaded.flat_draws.equals(fit.flat_draws)
        for found, wanted in zip(outputs(loaded, case), outputs(fit, case), strict=True):
            pd.testing.assert_frame_equal(found, wanted, check_exact=True, check_freq=False)
    assert len(cb.compare(point, sampled).table) == len(sampled.params)
    assert sampled.plot().axes
