"""What every model promises: any unit, a true gradient, a matching simulator, seeds, and saved fits."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.inference.objective import Objective
from calibrant.models.catalog import named_model, presets

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")

RNG = np.random.default_rng(0)
DATES = pd.bdate_range("2020-01-01", periods=240)
RETURNS = pd.Series(0.01 * RNG.standard_t(6, 240) * np.repeat([1, 2.5, 0.7, 2, 1, 0.6], 40), DATES)
RETURNS += 0.3 * RETURNS.shift(fill_value=0.0)
LEVELS = 5 + RETURNS.ewm(alpha=0.1).mean() * 10 + RNG.normal(0, 0.01, 240)
MARKET = pd.Series(RNG.normal(0, 0.01, 240), DATES)
X = RNG.uniform(0, 1, (40, 2))


@dataclass(frozen=True)
class Case:
    model: cb.Model
    y: pd.Series
    inputs: object = None

    def data(self, unit=1.0, y=None):
        y = unit * self.y if y is None else pd.Series(y, self.y.index)
        return y if self.inputs is None else (self.inputs, y)


CASES = {name: named_model(name) for name in presets()}
CASES = {
    name: Case(model, LEVELS if model.observes == "levels" else RETURNS) for name, model in CASES.items()
}
CASES |= {
    "market-beta": Case(cb.MarketBeta(), 1.2 * MARKET + RETURNS / 2, MARKET),
    "moving-beta": Case(cb.TimeVaryingBeta(), np.linspace(0, 2, 240) * MARKET + RETURNS / 4, MARKET),
    "regression": Case(cb.LinearRegression(), pd.Series(X @ [1, -2] + RNG.normal(0, 0.3, 40)), X),
    "gp": Case(
        cb.GaussianProcess(kernel="rbf"), pd.Series(np.sin(4 * X).sum(axis=1) + RNG.normal(0, 0.1, 40)), X
    ),
}
every_model = pytest.mark.parametrize("name", CASES)


@cache
def point_fit(name):
    return cb.mle(CASES[name].model, CASES[name].data())


@every_model
@pytest.mark.parametrize("unit", [100, 10_000])
def test_the_unit_changes_nothing(name, unit):
    case, fit = CASES[name], point_fit(name)
    scaled = cb.mle(case.model, case.data(unit))
    # Values that a model conditions on have no density, and a diffuse state's first has a flat one.
    law = fit.laws(1)[0]
    counted = np.count_nonzero(law.log_density_terms(fit.data.y)) - len(getattr(law, "diffuse", ()))
    assert scaled.loglik + counted * np.log(unit) == pytest.approx(fit.loglik, abs=1e-3)
    if case.inputs is None:
        assert scaled.forecast().var(0.99) / unit == pytest.approx(fit.forecast().var(0.99), rel=1e-3)


@every_model
def test_gradient_matches_differences(name):
    objective = Objective(CASES[name].model, CASES[name].data())
    free = objective.starts(np.random.default_rng(0))[0] + 0.05
    differences = [
        (objective.loglik(free + step) - objective.loglik(free - step)) / 2e-5
        for step in 1e-5 * np.eye(len(free))
    ]
    assert objective.loglik_gradient(free)[1] == pytest.approx(differences, rel=1e-4, abs=1e-4)


@every_model
def test_simulated_data_have_a_mean_score_of_zero(name):
    case, fit = CASES[name], point_fit(name)
    # Near a bound the score is too skewed for its mean to settle.
    free = np.where(fit.uncertainty.at_bound, np.clip(fit.free, -3, 3), fit.free)
    values, scores = fit.layout.constrain(free), []
    for seed in range(60):
        y = cb.simulate(case.model, values, seed=seed, like=case.data())
        objective = Objective(case.model, case.data(y=y))
        objective.layout = fit.layout
        scores.append(objective.loglik_gradient(free)[1])
    scores = np.array(scores)
    assert (np.abs(scores.mean(axis=0)) <= 4 * scores.std(axis=0) / 60**0.5).all()


@every_model
def test_seeds_repeat_and_saved_fits_reload_whole(name, tmp_path):
    case = CASES[name]
    posterior, again = (cb.sample(case.model, case.data(), 20, 2, cores, seed=1) for cores in (1, 2))
    assert posterior.flat_draws.equals(again.flat_draws)
    for fit in (posterior, point_fit(name)):
        loaded = cb.load(fit.save(tmp_path / "fit.nc"))
        assert (loaded.model, loaded.data.digest, repr(loaded)) == (fit.model, fit.data.digest, repr(fit))
        assert loaded.flat_draws.equals(fit.flat_draws)
        if case.inputs is None:
            assert loaded.forecast(3, seed=1, paths=2000).es() == fit.forecast(3, seed=1, paths=2000).es()
    assert len(cb.compare(point_fit(name), posterior).table) == len(posterior.params)
    assert posterior.plot().axes


@pytest.mark.parametrize("name", presets())
def test_a_later_crash_changes_no_earlier_state_and_gaps_add_no_term(name):
    case, params = CASES[name], point_fit(name).params
    y = case.y.copy()
    y.iloc[[0, 50, 51, 52, 53, 54, 199]] = np.nan
    y.iloc[200] -= 0.08
    before, after = (cb.fix(case.model, y.iloc[:end], params) for end in (200, 201))
    pd.testing.assert_frame_equal(before.states("filtered"), after.states("filtered").iloc[:200], rtol=1e-9)
    assert cb.loglik(case.model, y.iloc[:200], params) == pytest.approx(
        cb.loglik(case.model, y.iloc[:199], params)
    )


@pytest.mark.parametrize("name", [name for name, cls in presets().items() if cls.observes == "returns"])
def test_prices_are_refused_as_returns(name):
    with pytest.raises(cb.InputError, match="levels"):
        cb.mle(CASES[name].model, 100 * np.exp(RETURNS.cumsum()))
