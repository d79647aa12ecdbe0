import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import calibrant as cb
from calibrant.cli.app import app
from calibrant.inference.draw_graphs import free_log_priors
from calibrant.inference.lockstep import step_together
from calibrant.inference.objective import Objective
from calibrant.inference.online import population_of
from calibrant.models.categorical_regimes import CategoricalRegimes
from calibrant.models.multivariate_regimes import MultivariateRegimes
from calibrant.models.ornstein_uhlenbeck import OrnsteinUhlenbeck
from calibrant.models.switching_autoregression import SwitchingAutoregression
from calibrant.models.time_varying_beta import TimeVaryingBeta
from tests.cases import CASES
from tests.particles.models import OwnVolatility, TwoFactor, assert_same_posterior, volatility
from tests.toy import NormalReturns, predictive_law

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.ConvergenceWarning")


@pytest.fixture(scope="module")
def posterior(sp):
    return cb.sample(volatility(), sp[:400], 300, seed=1)


@pytest.mark.parametrize("shock", [0.0, -0.5])
def test_an_update_reaches_the_closed_form_even_through_a_crash(sp, shock):
    y = sp[:150].to_numpy() + shock * (np.arange(150) == 100)
    updated = cb.sample(NormalReturns(), y[:30], 500, seed=1).update(y[30:])
    assert updated.diagnostics.ok and updated.record["online"]["rejuvenations"] > 0
    assert updated.forecast().var(0.99) == pytest.approx(-predictive_law(y).ppf(0.01), rel=0.01)


def test_daily_updates_match_a_refit_and_lose_nothing_to_resampling(sp, posterior):
    daily = posterior
    for day in range(400, 410):
        daily = daily.update(sp[day : day + 1])
    at_once, refit = posterior.update(sp[400:410]), cb.sample(volatility(), sp[:410], 500, seed=2)
    assert daily.record["online"]["rejuvenations"] == 0 and daily.data.index.equals(sp.index[:410])
    assert population_of(daily).weights == pytest.approx(population_of(at_once).weights)
    assert_same_posterior(daily, refit.summary())
    assert daily.forecast().var(0.99) == pytest.approx(refit.forecast().var(0.99), rel=0.02)
    assert daily.logliks[7] == pytest.approx(cb.loglik(volatility(), sp[:410], daily.values_at(7)))


def test_a_loaded_fit_and_any_cores_give_the_same_draws(sp, posterior, tmp_path):
    once = posterior.update(sp[400:401])
    loaded = cb.load(once.save(tmp_path / "fit.nc"))
    one, two = (
        fit.update(sp[401:403], rejuvenate=True, cores=cores) for fit, cores in ((once, 1), (loaded, 2))
    )
    assert one.flat_draws.equals(two.flat_draws)


def test_weights_ahead_use_only_earlier_dates(posterior):
    population = population_of(posterior, most=100)
    terms = 0.2 * np.random.default_rng(1).standard_normal((100, len(population.weights)))
    weights = population.weights_ahead(terms)
    assert 5 < len(weights) < 100 and weights[0] == pytest.approx(population.weights)
    terms[4:] = 0.0
    assert np.array_equal(population.weights_ahead(terms[:50])[:5], weights[:5])


@pytest.mark.parametrize("model", [cb.RegimeSwitching(2), cb.LocalLevel(), TimeVaryingBeta()])
def test_other_time_series_models(sp, model):
    y = sp[2200:2500]
    if isinstance(model, TimeVaryingBeta):
        pair = (y, 0.8 * y + np.random.default_rng(1).normal(0, 0.01, 300))
        old, new, whole = tuple(part[:250] for part in pair), tuple(part[250:] for part in pair), pair
    else:
        whole = y if model.observes == "returns" else 100 + y.cumsum()
        old, new = whole[:250], whole[250:]
    assert_same_posterior(
        cb.sample(model, old, 300, seed=1).update(new), cb.sample(model, whole, 300, seed=2).summary()
    )


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (cb.RegimeSwitching(3, switching="variance"), lambda y: y),
        (cb.RegimeSwitching(2, switching="mean", tails="student"), lambda y: y),
        (SwitchingAutoregression(lags=2, switching="both"), lambda y: y),
        (CategoricalRegimes(), lambda y: np.ceil(y).abs()),
        (MultivariateRegimes(), lambda y: pd.DataFrame({"a": y, "b": y.fillna(0) + y.shift(4)})),
        (cb.LocalLevel(), lambda y: y.cumsum()),
        (OrnsteinUhlenbeck(), lambda y: y.cumsum()),
        (TimeVaryingBeta(), lambda y: (y.shift(1).fillna(0), y)),
        (cb.ARMA(2, 1), lambda y: y),
        (TwoFactor(), lambda y: 100 * y),
    ],
)
def test_all_draws_at_once_match_each_draws_own_filter(sp, model, shape):
    objective = Objective(model, shape(sp[:60].where(np.arange(60) != 54)))
    layout, y = objective.layout, objective.data.y
    free = 0.5 * np.random.default_rng(1).standard_normal((5, layout.size))
    laws, values = [objective.law(layout.constrain(point)) for point in free], layout.constrain(free)
    logliks, states = step_together(objective, values, 50, [law.filter(y[:50]).state for law in laws])
    for law, loglik, state in zip(laws, logliks, states, strict=True):
        whole = law.filter(y)
        assert loglik == pytest.approx(whole.terms[50:].sum())
        assert np.abs(state) == pytest.approx(np.abs(whole.state), abs=1e-9)


@pytest.mark.parametrize("name", ["svlj", "hamilton", "categorical", "multivariate", "pooled-beta"])
def test_all_draws_at_once_match_each_draws_own_prior(name):
    objective = Objective(CASES[name].model, CASES[name].data)
    free = np.random.default_rng(1).standard_normal((2, 40, objective.layout.size))
    free[0, 0], free[0, 1] = 1e3, np.nan
    wanted = np.apply_along_axis(objective.log_prior, -1, free)
    assert np.isinf(wanted[0, :2]).all() and free_log_priors(objective, free) == pytest.approx(wanted)


def test_diagnostics_that_an_update_puts_off_do_pass(sp):
    y = 100 + sp[:540].cumsum()
    fit, put_off = cb.sample(cb.LocalLevel(), y[:500], seed=1), 0
    for day in range(500, 540):
        fit = fit.update(y[day : day + 1])
        put_off += "diagnostics" not in vars(fit)
        assert fit.diagnostics.ok
    assert put_off > 20


def test_a_model_without_an_exact_filter_is_updated_on_particles(sp, tmp_path):
    fixed = {"phi": 0.95}
    saved = cb.sample(OwnVolatility(fixed=fixed), sp[:60], 250, seed=1).save(tmp_path / "fit.nc")
    updated = cb.load(saved).update(sp[60:150]).update(sp[150:160], rejuvenate=True)
    assert_same_posterior(updated, cb.sample(volatility(fixed=fixed), sp[:160], seed=1).summary().drop("phi"))


def test_old_empty_and_missing_rows(sp, posterior):
    for rows, message in ((sp[399:402], "must come after"), (sp[:0], "no new observations")):
        with pytest.raises(cb.InputError, match=message):
            posterior.update(rows)
    assert posterior.update([np.nan]).params.to_numpy() == pytest.approx(
        posterior.params.to_numpy(), rel=1e-3
    )


def run_update(*arguments):
    result = CliRunner().invoke(app, ["update", *map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def write_prices(returns, path):
    (100 * np.exp(returns.cumsum())).rename_axis("Date").to_csv(path)
    return path


def test_the_daily_job(sp, posterior, tmp_path):
    fit, prices = posterior.save(tmp_path / "fit.nc"), tmp_path / "prices.csv"
    figures = run_update(fit, write_prices(sp[:402], prices))
    assert figures["added"] == 2 and figures["var_99"] == pytest.approx(cb.load(fit).forecast().var(0.99))
    before = fit.read_bytes()
    assert run_update(fit, prices)["added"] == 0
    for rows, message in ((sp[402:410], "would be lost"), (2 * sp[:410], "another series")):
        with pytest.raises(cb.InputError, match=message):
            run_update(fit, write_prices(rows, prices))
    assert fit.read_bytes() == before
    assert run_update(fit, write_prices(sp[401:403], prices))["added"] == 1
    assert cb.load(fit).data.y == pytest.approx(sp[:403].to_numpy())


def test_the_daily_job_for_a_point_fit_with_a_market(sp, tmp_path):
    both = pd.DataFrame({"Index": sp[:130], "Fund": sp[:130] + np.random.default_rng(1).normal(0, 0.01, 130)})
    fit = cb.mle(TimeVaryingBeta(), (both["Index"][:120], both["Fund"][:120])).save(tmp_path / "fit.nc")
    prices = write_prices(both, tmp_path / "prices.csv")
    assert run_update(fit, prices, "--market-column", "Index")["data"]["observations"] == 130
