from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from scipy import stats

import calibrant as cb
from calibrant.risk import scores
from calibrant.risk.challengers import CHALLENGERS
from calibrant.risk.ranking import stacking_weights
from calibrant.risk.walk_forward import Schedule
from tests.toy import NormalReturns, predictive_law

SVL = cb.StochasticVolatility(leverage=True)
FIGURES = ["var_99", "var_975", "es_975"]


@pytest.fixture(scope="module")
def y():
    values = cb.simulate(SVL, {"mean": 0, "mu": -9.0, "phi": 0.95, "sigma": 0.3, "rho": -0.5}, n=200, seed=2)
    values[[130, 131]], values[140:145], values[160] = np.nan, 0, -0.08
    return pd.Series(values, pd.bdate_range("2020-01-01", periods=200))


@pytest.fixture(scope="module")
def result(y):
    return cb.backtest(SVL, y, start=120, seed=1, refit_every=30)


def rows_of(result, method):
    return result.forecasts[result.forecasts["method"] == method].set_index("date")


def test_later_data_change_no_earlier_forecast(y, result):
    changed = y.iloc[:175].copy()
    changed.iloc[156:] = np.linspace(0.2, -0.1, 19)
    other = cb.backtest(SVL, changed, start=120, seed=1, refit_every=30, cores=1)
    for method in result.forecasts["method"].unique():
        ours, theirs = rows_of(result, method), rows_of(other, method)
        pd.testing.assert_frame_equal(ours.iloc[:36], theirs.iloc[:36], check_exact=True)
        assert ours[FIGURES].iloc[36].equals(theirs[FIGURES].iloc[36])


@pytest.mark.parametrize("day", [120, 150, 161, 199])
def test_posterior_var_is_that_of_a_fresh_fit(y, result, day):
    fresh = cb.sample(SVL, y.iloc[:day], draws=2000, seed=3).forecast()
    expected = [fresh.var(0.99), fresh.var(0.975), fresh.es(0.975)]
    assert rows_of(result, "posterior").loc[y.index[day], FIGURES].tolist() == pytest.approx(
        expected, rel=0.01
    )


def test_plug_in_forecasts_follow_the_schedule(y, result):
    params, row = cb.mle(SVL, y.iloc[:150]).params, rows_of(result, "mle").loc[y.index[170]]
    assert row["var_99"] == pytest.approx(cb.fix(SVL, y.iloc[:170], params).forecast().var(0.99), rel=1e-3)
    gain = cb.loglik(SVL, y.iloc[:171], params) - cb.loglik(SVL, y.iloc[:170], params)
    assert row["log_score"] == pytest.approx(gain, abs=1e-3)


def test_egarch_is_arch_s_own_forecast(y, result):
    past = y.iloc[:120] / y.iloc[:120].std(ddof=0)
    fit = arch_model(past, vol="EGARCH", o=1, dist="skewt", rescale=False).fit(disp="off", show_warning=False)
    quantile = fit.model.distribution.ppf(0.01, fit.params.to_numpy()[-2:])
    expected = -(fit.params["mu"] + fit.forecast().variance.iloc[-1, 0] ** 0.5 * quantile) * y.iloc[:120].std(
        ddof=0
    )
    assert rows_of(result, "egarch")["var_99"].iloc[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("currency", ["USD", "JPY"])
def test_egarch_stays_sane_on_short_windows(currency):
    y = cb.read_returns(Path(__file__).parents[2] / "data" / "ecb_rates.csv", column=currency).to_numpy()[
        -700:
    ]
    egarch, ewma = (CHALLENGERS[name](y, Schedule(250, 700, 60, None))[:, -1] for name in ("egarch", "ewma"))
    assert egarch.mean() > ewma.mean() - 0.05


@pytest.mark.parametrize("window", [None, 40])
def test_normal_returns_have_student_t_forecasts(window):
    y = np.random.default_rng(0).normal(0, 0.01, 120)
    result = cb.backtest(
        NormalReturns(), y, start=40, seed=1, window=window, refit_every=20, challengers=False
    )
    for day, row in rows_of(result, "posterior").iloc[::7].iterrows():
        exact = predictive_law(y[day // 20 * 20 - window if window else 0 : day])
        assert row["var_99"] == pytest.approx(-exact.ppf(0.01), rel=0.01)
        assert row["pit"] == pytest.approx(exact.cdf(y[day]), abs=0.005)
        assert row["log_score"] == pytest.approx(exact.logpdf(y[day]), abs=0.02)


def test_models_are_ranked_and_stacked(y, result):
    ranking = cb.rank_models(
        {"normal": cb.backtest(NormalReturns(), y, 120, 1, challengers=False), "svl": result}
    )
    assert list(ranking.index) == ["svl", "normal", "stack"]
    fits = {"normal": cb.mle(NormalReturns(), y), "svl": cb.mle(SVL, y)}
    var = cb.stacked_forecast(fits, {"normal": 0.25, "svl": 0.75}).var(0.99)
    chances = [fit.forecast().mixtures.cdf(-var)[0] for fit in fits.values()]
    assert np.dot([0.25, 0.75], chances) == pytest.approx(0.01)


def test_stacking_finds_a_mixture_s_weights():
    rng = np.random.default_rng(0)
    y = rng.normal(0, np.where(rng.random(20_000) < 0.3, 4, 1))
    assert stacking_weights(stats.norm.logpdf(y[:, None], 0, [4, 1])) == pytest.approx([0.3, 0.7], abs=0.015)


def normal_forecasts(realised, sd=1.0):
    z = stats.norm.ppf([0.99, 0.975])
    return pd.DataFrame(
        {
            "realised": realised,
            "var_99": sd * z[0],
            "var_975": sd * z[1],
            "es_975": sd * stats.norm.pdf(z[1]) / 0.025,
        }
    )


def test_statistics_are_defined_without_an_exception_or_a_forecast():
    forecasts = normal_forecasts(np.zeros(250))
    found = scores.coverage_tests(forecasts)
    assert found["kupiec_99"] == pytest.approx(stats.chi2.sf(-500 * np.log(0.99), 1))
    assert (found["basel_zone"], found["christoffersen_99"], found["es_z2"], found["es_p_value"]) == (
        "green",
        1,
        1,
        1,
    )
    forecasts.loc[:9, FIGURES] = np.nan
    assert scores.coverage_tests(forecasts)["basel_zone"] == "red"
    assert scores.power(250)["green"] == pytest.approx(0.44, abs=0.005)


def test_es_test_holds_its_size_and_the_joint_score_prefers_the_truth():
    rng = np.random.default_rng(1)
    p_values = [
        scores.acerbi_szekely(normal_forecasts(rng.normal(size=500)))["es_p_value"] for _ in range(600)
    ]
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.025)
    y = rng.normal(size=50_000)
    truth = scores.joint_score(normal_forecasts(y))
    for sd in (0.8, 1.25):
        test = scores.diebold_mariano(truth - scores.joint_score(normal_forecasts(y, sd)))
        assert test["gain"] > 0 and test["p_value"] < 0.001
