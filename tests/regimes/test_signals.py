import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import calibrant as cb
from calibrant.cli.app import app
from calibrant.risk.regime_count import choose_states
from calibrant.risk.regimes import hysteresis, regime_table, risk_off, spells


def test_hysteresis_holds_between_its_thresholds():
    probability = pd.Series([0.5, 0.8, 0.5, np.nan, 0.3, 0.29, 0.7, 0.71])
    signal = hysteresis(probability, enter=0.7, exit=0.3)
    assert signal.tolist() == [False, True, True, True, True, False, False, True]
    assert spells(signal).to_numpy().tolist() == [[1, 4, 4], [7, 7, 1]]
    with pytest.raises(cb.InputError, match="exit <= enter"):
        hysteresis(probability, enter=0.3, exit=0.7)


def test_the_signal_does_not_see_later_returns(point, sp500):
    earlier = risk_off(cb.fix(point.model, sp500.iloc[:2440], point.params))
    pd.testing.assert_frame_equal(risk_off(point).iloc[:2440], earlier, rtol=1e-10)
    assert risk_off(point).loc["2008-10":"2008-12", "risk_off"].all()
    assert not risk_off(point).loc["2017", "risk_off"].any()


def test_durations_and_shares_are_those_of_a_long_simulation(point, posterior):
    table = regime_table(point)
    transition = point.values_at(0)["transition"]
    days = cb.simulate(
        point.model, {"mean": [-1, 1], "sd": [0.01, 0.01], "transition": transition}, 10**6, seed=1
    )
    assert_allclose(
        table.loc[1, ["share", "duration"]],
        [(days > 0).mean(), spells(pd.Series(days > 0))["length"].mean()],
        rtol=0.04,
    )
    for each in (table, regime_table(posterior)):
        assert (
            (each["duration_lower"] < each["duration"]) & (each["duration"] < each["duration_upper"])
        ).all()


@pytest.mark.parametrize("sd", [[0.01, 0.01], [0.005, 0.02]])
def test_the_number_of_states_is_recovered(sd):
    params = {"mean": 0.0, "sd": sd, "transition": [[0.98, 0.02], [0.04, 0.96]]}
    y = cb.simulate(cb.RegimeSwitching(), params, 1200, seed=2)
    choice = choose_states(y, (1, 2, 3), refits=1)
    assert choice.states == len(set(sd))
    fit = cb.mle(cb.RegimeSwitching(), y[:600])
    assert choice.table.loc[2, "log_score"] == pytest.approx(cb.loglik(fit.model, y, fit.params) - fit.loglik)


def test_the_command(sp500, tmp_path):
    prices = tmp_path / "prices.csv"
    (100 * np.exp(sp500.iloc[-1500:].cumsum())).rename("Close").to_csv(prices)
    result = CliRunner().invoke(
        app, ["regimes", str(prices), "--train", "1000", "--out", str(tmp_path), "--json"]
    )
    assert result.exit_code == 0, result.output
    figures, table = json.loads(result.stdout), pd.read_csv(tmp_path / "regimes.csv", index_col="date")
    assert figures["signal"]["date"] == "2018-12-31" and figures["signal"]["risk_off"]
    assert figures["regimes"][1]["now"] == pytest.approx(table["risk_off_probability"].iloc[-1])
    assert all(name.startswith(("filtered_", "risk_off", "hindsight_")) for name in table)
    assert len(table) == 1499 and (tmp_path / "regimes.png").stat().st_size > 10_000
