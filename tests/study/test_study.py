"""Studies of independent normal returns, whose answers are known in closed form."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import calibrant as cb
from calibrant.inference.chains import Chains
from calibrant.inference.samplers import independence
from calibrant.risk.study import study
from calibrant.risk.study_design import resized, true_values, with_frozen_priors
from tests.batch.conftest import cluster, wait_until  # noqa: F401
from tests.toy import NormalReturns

TRUTH = {"mean": 0.1, "sd": 2.0}
PROPER = {
    "mean": cb.Prior("Normal", mu=0.0, sigma=1.0),
    "sd": cb.Prior("Normal", on="log(x)", mu=0.0, sigma=0.5),
}
QUICK = {"draws": 60, "chains": 1, "seed": 1, "workers": 1}
RNG = np.random.default_rng(0)
PAIR = RNG.normal(0, 0.01, 60), RNG.normal(0, 0.01, 60)


@pytest.fixture
def use_sampler(monkeypatch):
    """Replace the default sampler by a function from the data, a shape and a generator to draws."""

    def use_sampler(draw):
        def run(objective, settings):
            shape = settings.chains, settings.draws
            values = draw(objective.data.y, shape, settings.rng)
            return Chains(objective.layout.unconstrain(values, shape), {}, {"sampler": draw.__name__})

        monkeypatch.setitem(sys.modules, "calibrant.inference.samplers.auto", SimpleNamespace(run=run))

    return use_sampler


def flat_posterior(y, shape, rng):
    sd = y.std() * np.sqrt(len(y) / rng.chisquare(len(y) - 1, shape))
    return {"mean": rng.normal(y.mean(), sd / np.sqrt(len(y))), "sd": sd}


def test_bias_rmse_coverage_and_exceedance_match_closed_forms(use_sampler):
    use_sampler(flat_posterior)
    n, count = 20, 200
    result = study(NormalReturns(), TRUTH, n, count, sbc=0, **QUICK)
    mean, sd = (result.recovery.loc[(name, n, "mle")] for name in TRUTH)
    expected_sd = 2 * np.sqrt(2 / n) * special.poch((n - 1) / 2, 0.5)
    assert sd.bias == pytest.approx(expected_sd - 2, abs=3 * sd.bias_error)
    assert mean.rmse == pytest.approx(2 / np.sqrt(n), rel=3 / np.sqrt(2 * count))
    wald = 2 * stats.t.cdf(stats.norm.ppf(0.95) * np.sqrt(1 - 1 / n), n - 1) - 1
    assert mean.coverage == pytest.approx(wald, abs=3 * mean.coverage_error)
    plug_in, posterior = (result.methods.loc[("recovery", n, method)] for method in ("mle", "mcmc"))
    too_often = stats.t.cdf(stats.norm.ppf(0.01) * np.sqrt((n - 1) / (n + 1)), n - 1)
    assert plug_in.exceedance == pytest.approx(too_often, abs=3 * plug_in.exceedance_error)
    assert posterior.exceedance == pytest.approx(0.01, abs=3 * posterior.exceedance_error)
    means = result.estimates.query("parameter == 'mean'").pivot(index="replication", columns="method")
    assert means["estimate"].corr().min().min() > 0.98


def calibrate(count):
    return study(NormalReturns(priors=PROPER), sizes=20, replications=0, sbc=count, **QUICK | {"draws": 90})


def test_a_correct_sampler_passes():
    result = calibrate(80)
    assert not result.problems
    assert "no miscalibration" in repr(result)


def test_metropolis_without_the_proposal_density_is_caught(monkeypatch):
    metropolis = independence._metropolis

    def uncorrected(batch, *rest):
        flat = SimpleNamespace(log_density=lambda points: 0.0)
        return metropolis(batch._replace(proposal=flat), *rest)

    monkeypatch.setattr(independence, "_metropolis", uncorrected)
    assert "not uniform" in calibrate(80).problems[0]


def test_only_the_likelihood_catches_a_sampler_that_ignores_the_data(use_sampler):
    def prior(y, shape, rng):
        return {"mean": rng.standard_normal(shape), "sd": rng.lognormal(0, 0.5, shape)}

    use_sampler(prior)
    (problem,) = calibrate(60).problems
    assert "log-likelihood" in problem


@dataclass(frozen=True)
class Fussy(NormalReturns):
    def check_estimable(self, data):
        if data.y[0] > 1:
            raise cb.InputError("The first return is large.")


def test_failed_fits_count_against_their_method(use_sampler):
    use_sampler(flat_posterior)
    result = study(Fussy(priors=PROPER), TRUTH, 20, 12, like=np.linspace(-1, 1, 30), **QUICK)
    failed = result.fits["failure"].notna()
    assert len(result.fits) == 36
    assert result.methods["failed"].sum() == failed.sum()
    row, totals = result.recovery.loc[("sd", 20, "mle")], result.methods.loc[("recovery", 20, "mle")]
    assert 0 < totals.failed == 12 - row.estimates
    assert row.coverage <= row.estimates / 12
    assert totals.exceedance >= totals.failed / 12
    assert f"{totals.failed:.0f} of the MLE fits failed: The first return is large." in result.problems
    assert (result.calibration["ranks"] == 12 - result.methods.loc[("sbc", 20, "mcmc"), "failed"]).all()


@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_workers_and_other_sizes_change_nothing(remote, request):
    def run(sizes, **where):
        return study(cb.MarketBeta(), None, sizes, 2, like=PAIR, **QUICK | where)

    scheduler = request.getfixturevalue("cluster").address if remote else None
    alone, shared = run([30]), run([60, 30], workers=None if remote else 2, scheduler=scheduler)
    pd.testing.assert_frame_equal(alone.estimates, shared.estimates.query("size == 30"), check_exact=True)
    assert alone.methods["exceedance"].isna().all()


def test_the_unit_changes_nothing():
    small, large = (
        study(cb.MarketBeta(), None, None, 3, like=(unit * PAIR[0], unit * PAIR[1]), **QUICK)
        for unit in (1, 100)
    )
    pd.testing.assert_frame_equal(small.calibration, large.calibration)
    assert large.recovery.loc["sigma", "rmse"].tolist() == pytest.approx(
        100 * small.recovery.loc["sigma", "rmse"].to_numpy()
    )


def test_frozen_priors_ignore_the_data_and_keep_the_users_own():
    model = cb.StochasticVolatility(priors={"sigma^2": cb.Prior("Exponential", lam=9.0)})
    reference, other = model.read(PAIR[0]), model.read(50 * PAIR[1])
    frozen = with_frozen_priors(model, reference).layout(other)
    assert [p.prior for p in frozen.free] == [p.prior for p in model.layout(reference).free]


def test_the_truth_is_completed_by_the_mle():
    model = NormalReturns()
    assert true_values(model, {"mean": 3}, model.read(PAIR[0])) == pytest.approx(
        {"mean": 3, "sd": PAIR[0].std()}
    )


def test_rows_with_inputs_are_cut_but_never_made_up():
    data = cb.MarketBeta().read(PAIR)
    assert resized(data, 25).covariates["X"][:, 0].tolist() == PAIR[0][:25].tolist()
    with pytest.raises(cb.InputError, match="inputs for 60 rows"):
        resized(data, 61)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "sv"}, "takes a model"),
        ({"model": cb.MarketBeta(), "params": None}, "like="),
        ({"model": NormalReturns(fixed=TRUTH)}, "Every parameter is fixed"),
        ({"params": {"sigma": 1}}, "no parameter sigma"),
        ({"params": [1, 2]}, "by name"),
        ({"sizes": [5, 50]}, "too short"),
        ({"sizes": []}, "number of sizes"),
        ({"sizes": 50.5}, "A size"),
        ({"replications": 0}, "sbc must be"),
        ({"replications": 10**6}, "replications must be"),
        ({"level": 90}, "between 0 and 1"),
        ({"sampler": "gibs"}, "sampler must be one of"),
    ],
)
def test_refusals(arguments, message):
    usual = {"model": NormalReturns(), "params": TRUTH, "sizes": 20, "replications": 1, "sbc": 0}
    with pytest.raises(cb.InputError, match=message):
        study(**usual | QUICK | arguments)
