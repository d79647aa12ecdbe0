import json

import numpy as np
import pytest
import statsmodels.api as sm
from typer.testing import CliRunner

from calibrant import InputError
from calibrant.cli.app import app


def write_prices(returns, path):
    (100 * np.exp(returns.cumsum())).rename_axis("Date").to_csv(path)
    return path


def run(folder, *arguments):
    return CliRunner().invoke(
        app, ["beta", *map(str, arguments), "--out", str(folder)], catch_exceptions=False
    )


def figures(folder, *arguments):
    result = run(folder, *arguments, "--json")
    assert result.exit_code == 0 and (folder / "beta.png").stat().st_size > 10_000
    return json.loads(result.stdout)


def test_an_asset_equal_to_the_market_with_a_holiday_has_beta_one(capm, tmp_path):
    prices = (100 * np.exp(capm[0].cumsum())).rename("Close").rename_axis("Date")
    prices.drop(prices.index[100]).to_csv(tmp_path / "asset.csv")
    prices.drop(prices.index[50]).to_csv(tmp_path / "market.csv")
    beta = figures(tmp_path, tmp_path / "asset.csv", "--market", tmp_path / "market.csv")["coefficients"][
        "beta"
    ]
    assert beta["observations"] == 247
    assert [beta["ols"], beta["mean"]] == pytest.approx([1, 1], abs=1e-9)


def test_a_market_in_the_same_file(capm, tmp_path):
    market, asset = capm
    file = write_prices(market.to_frame("SPX").join(asset), tmp_path / "prices.csv")
    found = figures(tmp_path, file, "--market", "SPX")
    ols = sm.OLS(asset[1:], sm.add_constant(market[1:])).fit()
    assert found["coefficients"]["beta"]["ols"] == pytest.approx(ols.params["index"])
    assert found["assets"] == ["stock"] and len(found["time_varying"]) == 249 and found["narrowing"]
    assert "ols_lower" in run(tmp_path, file, "--market", "SPX").stdout
    with pytest.raises(InputError, match="neither a file nor a column"):
        run(tmp_path, file, "--market", "DAX")


def test_a_wide_file_is_pooled_and_each_asset_keeps_its_own_dates(universe, tmp_path):
    market, assets = universe
    prices = (100 * np.exp(assets.assign(copy=market).cumsum())).rename_axis("Date")
    prices.iloc[20, -1] = np.nan
    prices.assign(lone=prices["a"][-1:]).drop(prices.index[70]).to_csv(tmp_path / "wide.csv")
    found = figures(
        tmp_path, tmp_path / "wide.csv", "--market", write_prices(market.rename("Close"), tmp_path / "m.csv")
    )
    rows = found["coefficients"]
    assert [rows[f"beta[{name}]"]["observations"] for name in ("a", "new", "copy")] == [248, 4, 246]
    assert rows["beta[copy]"]["ols"] == pytest.approx(1, abs=1e-9)
    assert any("lone is left out" in note for note in found["notes"])
