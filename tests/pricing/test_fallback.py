import pickle
from functools import partial

import numpy as np
import pytest

import calibrant as cb
from calibrant.pricing import archive
from calibrant.pricing.pricers import black_scholes, digital

SHORT = partial(black_scholes, strike=100.0, maturity=0.02)


def test_a_wide_band_goes_to_the_pricer_once_and_is_learned(bounds, monkeypatch):
    cache = cb.Surrogate(SHORT, bounds, 100, tolerance=None, vectorised=True)
    nearby = {"spot": 100.05, "volatility": 0.15}
    before = cache.price(**nearby)
    cache.tolerance = before.sd / 2
    monkeypatch.setattr(type(cache._cache.surface.layers[0]), "fit", None)
    for _ in range(2):
        assert cache.price(spot=100.0, volatility=0.15).mean == pytest.approx(
            SHORT(spot=100.0, volatility=0.15), abs=1e-5
        )
    after = cache.price(**nearby)
    assert cache.pricer_calls == 101 and cache.solver == "kronecker"
    assert after.sd < cache.tolerance and abs(after.mean - SHORT(**nearby)) < 3 * after.sd


@pytest.mark.parametrize(
    ("pricer", "tolerance"), [(SHORT, 0.02), (partial(digital, strike=97.0, maturity=0.05), 0.005)]
)
def test_learning_keeps_the_bands_honest(bounds, scatter, pricer, tolerance):
    cache = cb.Surrogate(pricer, bounds, 225, tolerance=tolerance, vectorised=True)
    at = scatter(bounds, 2000)
    served = cache.price(**at)
    assert served.sd.max() <= tolerance and np.abs(served.mean - pricer(**at)).max() < 3 * tolerance
    assert cache.pricer_calls < 225 + len(served.sd) / 2
    cache.tolerance, fresh = None, scatter(bounds, seed=1)
    found = cache.price(**fresh)
    assert np.mean(np.abs(found.mean - pricer(**fresh)) <= 3 * found.sd) >= 0.95


def test_a_tolerance_of_zero_always_gives_the_real_price(call, bounds, scatter):
    at = scatter(bounds, 40)
    found = cb.Surrogate(call, bounds, 100, tolerance=0, vectorised=True).price(**at)
    assert found.mean == pytest.approx(call(**at), rel=1e-14) and not found.sd.any()


def test_outside_the_bounds(call):
    pricer, spots = partial(call, volatility=0.15), np.array([20.0, 100.0, 300.0])
    cache = cb.Surrogate(pricer, {"spot": (50, 200)})
    with pytest.raises(cb.InputError, match=r"spot = 20 is outside the bounds, 50 to 200 \(2 points"):
        cache.price(spot=spots)
    with pytest.raises(cb.InputError, match="outside the bounds"):
        cache.derivative("spot", spot=300.0)

    cache.outside = "extrapolate"
    with pytest.warns(cb.CalibrantWarning, match="linear extrapolation"):
        found = cache.price(spot=spots)
    errors = np.abs(found.mean - pricer(spot=spots))
    assert errors.max() < 0.01 and (errors < 3 * found.sd).all()

    cache.outside, cache.tolerance = None, 0.01
    assert tuple(cache.price(spot=300.0)) == (pricer(spot=300.0), 0.0)


@pytest.mark.parametrize("vectorised", [False, True])
@pytest.mark.parametrize("fault", ["raise", "nan"])
def test_a_failing_pricer_is_named_and_nothing_is_paid_twice(call, fault, vectorised):
    pricer = partial(call, volatility=0.2)

    def failing(spot):
        if fault == "raise" and np.max(spot) == 150:
            raise ZeroDivisionError("no curve")
        return np.where(spot == 150, np.nan, pricer(spot=spot))

    with pytest.raises(cb.PricerError, match=r"spot=150\.0") as caught:
        cb.Surrogate(failing, {"spot": (50, 150)}, 30, vectorised=vectorised)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.inputs == {"spot": 150.0} and len(error.prices) == 29
    assert cb.Surrogate(pricer, {"spot": (50, 150)}, 30, known=error.prices).pricer_calls == 1


def test_a_failure_online_leaves_the_surrogate_usable(call):
    cache = cb.Surrogate(
        lambda spot: None if spot == 99 else call(spot=spot, volatility=0.2),
        {"spot": (50, 150)},
        8,
        tolerance=1e-9,
    )
    with pytest.raises(cb.PricerError, match=r"spot=99\.0"):
        cache.price(spot=99.0)
    assert cache.price(spot=98.0).mean == call(spot=98.0, volatility=0.2)


def test_a_few_prices_follow_a_recalibration(cache, call, bounds, scatter):
    moved, at = partial(call, rate=0.025), scatter(bounds)
    updated = cache.update(moved)
    found = updated.price(**at)
    errors = [
        np.std(each.price(**at).mean - moved(**at))
        for each in (updated, cache, cb.Surrogate(moved, bounds, 25))
    ]
    assert updated.pricer_calls == 25 and errors[0] < min(errors[1:]) / 10
    assert np.mean(np.abs(found.mean - moved(**at)) <= 3 * found.sd) >= 0.95


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_save_and_load(call, bounds, scatter, tmp_path, noise):
    def pricer(rate=0.02, **inputs):
        return cb.Price(call(**inputs, rate=rate), noise)

    cache = cb.Surrogate(pricer, bounds, 64, scales={"spot": "log"}).update(partial(pricer, 0.03))
    cache.tolerance = 0.02
    cache.price(**scatter(bounds, 20, seed=1))
    assert cache.pricer_calls > 25
    loaded = cb.Surrogate.load(cache.save(tmp_path / "call.npz"))
    assert repr(loaded) == repr(cache) and loaded.tolerance == 0.02 and loaded.prices.equals(cache.prices)
    with pytest.raises(cb.InputError, match="needs the real pricer"):
        loaded.price(spot=200.0, volatility=0.2)

    loaded.tolerance = cache.tolerance = None
    ours, theirs = cache.price(**scatter(bounds)), loaded.price(**scatter(bounds))
    assert theirs.mean == pytest.approx(ours.mean, abs=1e-7) and theirs.sd == pytest.approx(ours.sd, rel=1e-3)


def test_bad_files_are_refused(cache, tmp_path, monkeypatch):
    whole = cache.save(tmp_path / "whole").read_bytes()
    for content in (b"", whole[: len(whole) // 2], pickle.dumps({"a": 1})):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(cb.InputError, match="not a saved surrogate"):
            cb.Surrogate.load(tmp_path / "bad")
    monkeypatch.setattr(archive, "FORMAT_VERSION", 0)
    with pytest.raises(cb.InputError, match="has format 1"):
        cb.Surrogate.load(tmp_path / "whole")


def test_an_interrupt_keeps_the_prices():
    def pricer(x):
        if x > 0.5:
            raise KeyboardInterrupt
        return x**2

    with pytest.raises(KeyboardInterrupt) as caught:
        cb.Surrogate(pricer, {"x": (0, 1)}, 10)
    assert len(caught.value.prices) == 5
