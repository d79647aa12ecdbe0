import numpy as np
import pandas as pd
import pytest

from calibrant import InputError
from calibrant.inference.inputs import as_pair, extended_pair, new_inputs


def test_rows_are_matched_by_label_not_position(linear, capm):
    X, y = linear
    shuffled = as_pair((X, y.sample(frac=1, random_state=0)))
    np.testing.assert_array_equal(shuffled.covariates["X"], X.loc[shuffled.index])
    market, asset = capm
    assert as_pair((market[::-1], asset.tz_localize("Asia/Tokyo"))).digest == as_pair(capm).digest


def test_incomplete_rows_are_dropped_or_kept_as_missing():
    pair = [np.nan, 1, 2, 3], [1, 2, np.nan, 4]
    assert as_pair(pair).y.tolist() == [2, 4]
    assert "left out: 2" in as_pair(pair).notes[0]
    kept = as_pair(pair, keep_missing=True)
    assert np.isnan(kept.y).tolist() == [True, False, True, False]
    assert np.isfinite(kept.covariates["X"]).all()


def test_new_inputs_are_matched_by_name(linear):
    data, X = as_pair(linear), linear[0].iloc[[7, 2]]
    for given in (X, X[["c", "a", "b"]].assign(label="text"), X.to_numpy(), X.to_dict("list")):
        np.testing.assert_array_equal(new_inputs(given, data).X, X)
    for row in (X.iloc[0][::-1], X.iloc[0].tolist(), X.iloc[0].to_dict()):
        np.testing.assert_array_equal(new_inputs(row, data).X, X[:1])
    for bad, message in ((X[["a", "b"]], "lacks"), ([1, 2], "3 inputs"), ([1, 2, np.nan], "missing")):
        with pytest.raises(InputError, match=message):
            new_inputs(bad, data)


def test_extending_equals_reading_at_once(universe):
    market, assets = universe
    options = {"several": True, "returns": True}
    early = as_pair((market[:200], assets[:200].drop(columns="new")), **options)
    whole = as_pair(extended_pair(early, (market[200:], assets[200:]), **options), **options)
    assert whole.digest == as_pair(universe, **options).digest
    assert whole.index.equals(market.index)
    with pytest.raises(InputError, match="must come after"):
        extended_pair(early, (market[199:], assets[199:]), **options)


def test_refusals(capm):
    market, asset = capm
    weekly = asset.resample("W-FRI").sum()
    for raw, message in (
        (asset, "pair"),
        ((market.to_numpy()[1:], asset), "249 rows"),
        ((market.reset_index(drop=True), asset), "share no"),
        ((market, pd.concat([asset, asset[:1]])), "more than one row"),
        ((market, asset.where(asset < 0.02, np.inf)), "infinite"),
        ((market, asset * np.nan), "No row"),
        ((["a"] * 250, asset), "numbers"),
        ((market, 100 * np.exp(asset.cumsum())), "levels"),
        ((100 * np.exp(market.cumsum()), asset), "levels"),
        ((market, weekly), "different periods"),
        ((pd.concat([market, market], axis=1), asset), "More than one column"),
    ):
        with pytest.raises(InputError, match=message):
            as_pair(raw, returns=True)
