from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import calibrant as cb
from calibrant.inference.gp import GP, RBF
from calibrant.pricing.pricers import black_scholes, digital, heston
from calibrant.pricing.slow_pricers import american, asian


def coverage(found, truth):
    return np.mean(np.abs(found.mean - truth) <= 3 * found.sd)


def closed_form_greeks(spot, volatility):
    d1 = (np.log(spot / 100) + 0.02) / volatility + volatility / 2
    d2, density = d1 - volatility, norm.pdf(d1)
    return {
        ("spot",): norm.cdf(d1),
        ("volatility",): spot * density,
        ("spot", "spot"): density / (spot * volatility),
        ("spot", "volatility"): -density * d2 / volatility,
        ("volatility", "volatility"): spot * density * d1 * d2 / volatility,
    }


@pytest.mark.shared
def test_textbook_black_scholes(textbook):
    case = textbook["gp_black_scholes"]
    volatility, maturity, at = case["vol"], case["maturity"], np.array(case["at"])
    pricer = partial(
        black_scholes, strike=case["strike"], maturity=maturity, volatility=volatility, rate=case["rate"]
    )
    d1 = (np.log(at / case["strike"]) + (case["rate"] + volatility**2 / 2) * maturity) / (
        volatility * maturity**0.5
    )
    spots = np.linspace(*case["spot_range"], 12)
    gp = GP(RBF(), [case["signal_sd"], case["length_scale"]], spots, pricer(spot=spots), 1e-8)
    assert np.abs(gp.mean(at) - pricer(spot=at)).max() == pytest.approx(case["max_price_error"], abs=1e-5)
    assert np.abs(gp.mean(at, (0,)) - norm.cdf(d1)).max() <= case["max_delta_error"] + 1e-5

    cache = cb.Surrogate(pricer, {"spot": case["spot_range"]}, points=12)
    assert np.abs(cache.derivative("spot", spot=at).mean - norm.cdf(d1)).max() <= case["max_delta_error"]
    assert coverage(cache.price(spot=at), pricer(spot=at)) == 1


def test_heston_grid(scatter):
    pricer = partial(
        heston, strike=100, maturity=2, rate=0.0002, kappa=0.1, theta=0.1, vol_of_vol=0.1, rho=-0.9
    )
    bounds = {"spot": (50, 150), "variance": (0.02, 0.5)}
    cache = cb.Surrogate(pricer, bounds=bounds, points=900)
    assert (cache.solver, cache.pricer_calls) == ("kronecker", 900)
    at = scatter(bounds, 300)
    truth = np.array([pricer(spot=s, variance=v) for s, v in zip(*at.values(), strict=True)])
    assert np.abs(cache.price(**at).mean - truth).max() < 3e-4
    assert coverage(cache.price(**at), truth) >= 0.95


def test_scalars_and_arrays_agree(cache):
    one = cache.price(spot=101, volatility=0.2)
    table = cache.price(spot=[[90.0], [101.0]], volatility=pd.Series([0.3, 0.2, 0.4]))
    assert isinstance(one.mean, float) and isinstance(one.sd, float)
    assert table.mean.shape == table.sd.shape == (2, 3)
    assert (table.mean[1, 1], table.sd[1, 1]) == (
        pytest.approx(one.mean, abs=1e-7),
        pytest.approx(one.sd, rel=0.01),
    )
    assert cache.price(spot=[], volatility=0.2).sd.shape == (0,)


@pytest.mark.parametrize("scales", [None, {"spot": "log", "volatility": "sqrt"}])
def test_greeks_match_closed_forms(call, bounds, scatter, scales):
    cache, at = cb.Surrogate(call, bounds, scales=scales, vectorised=True), scatter(bounds)
    for by, truth in closed_form_greeks(**at).items():
        found = cache.derivative(*by, **at)
        assert np.quantile(np.abs(found.mean - truth), 0.95) < 1e-3 * np.abs(truth).max()
        assert coverage(found, truth) >= 0.95


def test_greeks_table(cache):
    table = cache.greeks(spot=100.0, volatility=0.2)
    assert list(table["name"]) == ["delta", "vega", "gamma", "vanna", "volga"]
    assert coverage(cb.Price(table["mean"], table["sd"]), list(closed_form_greeks(100.0, 0.2).values())) == 1


@pytest.mark.parametrize("seed", range(24))
def test_bands_cover_random_options(seed, scatter):
    """Calls, puts and digitals from two days to two years, on designs from coarse to fine."""
    rng = np.random.default_rng(1000 + seed)
    maturity, dimensions = np.exp(rng.uniform(np.log(2 / 365), np.log(2))), 1 + seed % 3
    terms = {"strike": rng.uniform(80, 120), "maturity": maturity, "volatility": rng.uniform(0.1, 0.4)}
    box = {"spot": (50, 150), "volatility": (0.1, 0.5), "maturity": (maturity, maturity + 1)}
    bounds = dict(list(box.items())[:dimensions])
    pricer = partial((black_scholes, digital)[seed % 2], **terms, call=rng.random() < 0.5)
    points = int(rng.integers(*[(10, 100), (64, 900), (60, 200)][dimensions - 1]))
    at = scatter(bounds)
    assert coverage(cb.Surrogate(pricer, bounds, points, vectorised=True).price(**at), pricer(**at)) >= 0.95


def test_five_inputs_and_an_adaptive_design_is_better_at_its_worst(scatter):
    bounds = {
        "spot": (80, 120),
        "strike": (90, 110),
        "maturity": (0.5, 2),
        "volatility": (0.15, 0.4),
        "rate": (0, 0.05),
    }
    at, corners, worst = scatter(bounds), dict(zip(bounds, np.meshgrid(*bounds.values()), strict=True)), {}
    for design in ("sobol", "adaptive"):
        cache = cb.Surrogate(black_scholes, bounds, 200, design=design, vectorised=True)
        assert cache.pricer_calls == 200
        assert np.std(cache.price(**at).mean - black_scholes(**at)) < 0.01 * np.std(black_scholes(**at))
        assert coverage(cache.price(**at), black_scholes(**at)) >= 0.95
        worst[design] = np.abs(cache.price(**corners).mean - black_scholes(**corners)).max()
    assert worst["adaptive"] < worst["sobol"]


def test_a_large_grid_by_nodes(scatter):
    bounds, pricer = (
        {"spot": (70, 130), "maturity": (0.5, 2), "volatility": (0.2, 0.4)},
        partial(black_scholes, strike=100),
    )
    cache = cb.Surrogate(pricer, bounds, {"spot": 30, "maturity": 15, "volatility": 12}, vectorised=True)
    at = scatter(bounds)
    assert cache.solver == "kronecker" and np.abs(cache.price(**at).mean - pricer(**at)).max() < 1e-3
    assert coverage(cache.price(**at), pricer(**at)) >= 0.95


@pytest.mark.parametrize("declared", [True, False])
def test_noise_is_averaged_away(call, bounds, scatter, declared):
    rng, at = np.random.default_rng(0), scatter(bounds)

    def noisy(**inputs):
        price = call(**inputs) + 0.1 * rng.standard_normal()
        return cb.Price(price, 0.1) if declared else price

    found = cb.Surrogate(noisy, bounds, 225).price(**at)
    assert np.std(found.mean - call(**at)) < 0.05 and coverage(found, call(**at)) >= 0.95
    assert not declared or np.median(found.sd) < 0.06


def test_an_american_put():
    pricer = partial(american, strike=100, maturity=1, volatility=0.25, rate=0.05, steps=100)
    spots = np.random.default_rng(0).uniform(50, 150, 100)
    found, truth = (
        cb.Surrogate(pricer, {"spot": (50, 150)}, 40).price(spot=spots),
        [pricer(spot=s) for s in spots],
    )
    assert np.abs(found.mean - truth).max() < 0.02 and coverage(found, truth) >= 0.95


def test_a_monte_carlo_pricer_is_beaten_by_its_surrogate():
    pricer, spots = partial(asian, strike=100, maturity=1, volatility=0.3), np.array([85.0, 100.0, 115.0])
    found = cb.Surrogate(partial(pricer, paths=1000), {"spot": (70, 130)}, 60).price(spot=spots)
    truth, noise = np.transpose([tuple(pricer(spot=spot, paths=50_000)) for spot in spots])
    assert (np.abs(found.mean - truth) < 3 * np.hypot(found.sd, noise)).all()
    assert (found.sd < noise * 50**0.5 / 2).all()


def test_200_exact_prices_never_claim_certainty(call):
    cache = cb.Surrogate(partial(call, volatility=0.2), {"spot": (50, 150)}, 200)
    spots = np.append(cache.prices["spot"], np.linspace(50, 150, 1001))
    found = cache.price(spot=spots)
    assert (found.sd > 0).all() and coverage(found, call(spot=spots, volatility=0.2)) >= 0.95


@pytest.mark.parametrize(
    "pricer", [lambda x: 0.0, lambda x: 7.0, lambda x: 3 * x - 1], ids=["zero", "flat", "linear"]
)
@pytest.mark.parametrize("design", ["grid", "sobol"])
def test_trivial_pricers(pricer, design):
    mean, sd = cb.Surrogate(pricer, {"x": (0, 1)}, 20, design=design).price(x=0.37)
    assert mean == pytest.approx(pricer(0.37), abs=1e-6) and 0 < sd < 1e-4


def test_same_fit_in_any_unit(call, cache):
    bounds = {"spot": (5e5, 15e5), "volatility": (10, 50)}
    other = cb.Surrogate(
        lambda spot, volatility: 1e-6 * call(spot=spot / 1e4, volatility=volatility / 100),
        bounds,
        vectorised=True,
    )
    ours, theirs = cache.price(spot=103.0, volatility=0.23), other.price(spot=103e4, volatility=23.0)
    assert theirs.mean * 1e6 == pytest.approx(ours.mean, rel=1e-8)
    assert theirs.sd * 1e6 == pytest.approx(ours.sd, rel=0.01)


def test_gamma_from_a_rough_kernel_is_refused(call):
    cache = cb.Surrogate(partial(call, volatility=0.2), {"spot": (50, 150)}, kernel="matern32")
    assert cache.derivative("spot", spot=100.0).mean == pytest.approx(norm.cdf(0.2), abs=1e-3)
    with pytest.raises(cb.InputError, match="too rough"):
        cache.derivative("spot", "spot", spot=100.0)


def test_repeated_strikes_are_pooled_if_noisy_and_refused_if_exact():
    strikes = np.array([100, 100, 100 + 1e-10, 80, 85, 90, 95, 105, 110, 120])
    known = pd.DataFrame(
        {"strike": strikes, "price": (130 - strikes) / 3 + np.append([0.1, -0.1], np.zeros(8))}
    )
    build = partial(cb.Surrogate, None, {"strike": (80, 120)}, 0)
    assert build(known=known.assign(price_sd=0.1)).price(strike=100.0).mean == pytest.approx(10, abs=0.01)
    for rows in (known, known[1:]):
        with pytest.raises(cb.InputError, match=r"disagree|different values"):
            build(known=rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": {"spot": (150, 50)}}, "lower first"),
        ({"bounds": [(50, 150)]}, "by name"),
        ({"bounds": {f"x{i}": (0, 1) for i in range(13)}}, "1 to 12 inputs"),
        ({"points": 10**9}, "points must be"),
        ({"points": 2.5}, "points must be"),
        ({"points": {"spot": 10}}, "each of spot, volatility"),
        ({"design": "latin"}, "design must be"),
        ({"scales": {"vol": "log"}}, "no input 'vol'"),
        ({"tolerance": -1}, "tolerance"),
        ({"outside": "clip"}, "outside must be"),
    ],
)
def test_bad_settings_are_refused_before_any_price_is_paid(bounds, arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.Surrogate(lambda **_: pytest.fail("The pricer was called."), **{"bounds": bounds} | arguments)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"spot": 100.0}, "needs a value for volatility"),
        ({"spot": 100.0, "vol": 0.2}, "no input 'vol'"),
        ({"spot": np.nan, "volatility": 0.2}, "spot must be finite"),
        ({"spot": [90, 100], "volatility": [0.2] * 3}, "do not broadcast"),
    ],
)
def test_bad_queries_are_refused(cache, inputs, message):
    with pytest.raises(cb.InputError, match=message):
        cache.price(**inputs)


def test_plot(cache):
    assert len(cache.plot("volatility", spot=90.0).axes) == 4
