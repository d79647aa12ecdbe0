import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibrant as cb

HOSTILE = "<script>$x_{$</script>"


@pytest.fixture
def prices(tmp_path):
    params = {"mean": 0, "mu": -9.0, "phi": 0.95, "sigma": 0.3, "rho": -0.5}
    y = cb.simulate(cb.StochasticVolatility(leverage=True), params, n=300, seed=1)
    dates = pd.bdate_range("2020-01-01", periods=300, name="Date")
    pd.Series(100 * np.exp(y.cumsum()), dates, name=HOSTILE).to_csv(tmp_path / "prices.csv")
    return tmp_path / "prices.csv"


def test_help_imports_no_numerical_library():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "calibrant", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "report" in imported.stdout
    assert not re.search(
        r"\| +(numpy|pandas|scipy|numba|pytensor|pymc|matplotlib)$", imported.stderr, re.MULTILINE
    )


def test_report(calibrant, prices):
    result = calibrant("report", prices, "--model", "SVL", "--position", -1e6, "--level", 0.995, "--json")
    figures, page = json.loads(result.out), Path("report/report.html").read_text()
    assert result.status == 0 and figures == json.loads(Path("report/report.json").read_text())
    assert list(figures["risk"]) == [
        "1-day VaR 99%",
        "1-day VaR 97.5%",
        "10-day ES 97.5%",
        "1-day VaR 99.5%",
        "1-day ES 99.5%",
    ]
    point = cb.mle(cb.StochasticVolatility(leverage=True), cb.read_returns(prices))
    var = point.forecast().mixtures.quantile(0.99)[0]
    assert figures["risk"]["1-day VaR 99%"]["plug_in"] == pytest.approx(var)
    assert figures["money"]["1-day VaR 99%"]["plug_in"] == pytest.approx(1e6 * np.expm1(var))
    assert figures["money"]["10-day ES 97.5%"]["plug_in"] is None
    assert (
        len(page) < 5e6
        and "<script" not in page
        and "&lt;script&gt;" in page
        and not re.search(r'(src|href)="(?!data:)', page)
    )


def test_a_failed_fit_says_so_first_and_in_its_status(calibrant, prices):
    result = calibrant("report", prices, "--model", "svl", "--draws", 20)
    page = Path("report/report.html").read_text()
    assert result.status == 3 and "FAILED" in result.err
    assert page.index("failed its checks") < page.index("<h1>")


def test_fit_takes_priors_and_fixed_values_and_saves(calibrant, prices):
    prior = "sigma^2=InverseGamma(alpha=2.5, beta=0.025)"
    result = calibrant(
        "fit", prices, "--model", "svl", "--method", "mle", "--fix", "phi=0.9", "--prior", prior, "--json"
    )
    loaded = cb.load("fit.nc")
    assert loaded.params["phi"] == 0.9 and loaded.model.priors["sigma^2"].family == "InverseGamma"
    assert json.loads(result.out)["loglik"] == loaded.loglik


def test_backtest(calibrant, prices):
    result = calibrant("backtest", prices, "--model", "svl", "--start", "2021-02-10", "--json")
    assert result.status == 0 and json.loads(result.out)["tests"]["posterior"]["days"] == 10
    assert (
        len(pd.read_csv("backtest/backtest.csv")) == 50
        and "&lt;script&gt;" in Path("backtest/backtest.html").read_text()
    )


OWN_MODELS = """
from calibrant.inference.laws.independent import IndependentNormal
from tests.toy import NormalReturns

class Own(NormalReturns):
    presets = {"own": {}}
    meanings = {"sd": "size of a move"}

class Timeless(NormalReturns):
    presets = {"timeless": {}}

    def law(self, p, covariates):
        return IndependentNormal(p["mean"], p["sd"])
"""


def test_a_file_of_own_models(calibrant, prices, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("desk_models.py", "json.py"):
        Path(name).write_text(OWN_MODELS)
    refused = calibrant("--import", "json.py", "report", prices)
    assert refused.status == 2 and "rename json.py" in refused.err

    report = ("--import", "desk_models.py", "report", prices, "--cores", 1, "--model")
    assert calibrant(*report, "own").status == 0
    assert "size of a move" in Path("report/report.html").read_text()
    refused = calibrant(*report, "timeless")
    assert refused.status == 2 and "no risk report" in refused.err


@pytest.mark.filterwarnings("always")
def test_characters_without_a_font_get_one_note(calibrant, prices):
    # Unassigned code points, which no font has.
    prices.write_text(prices.read_text().replace(HOSTILE, "Close \u0378\u0379"), encoding="utf-8")
    result = calibrant("regimes", prices, "--cores", 1)
    assert result.status == 0 and result.err.count("show boxes") == 1 and "Glyph" not in result.err


@pytest.mark.parametrize("command", ["backtest", "regimes", "study"])
def test_a_table_is_not_written_over_the_input(calibrant, prices, command):
    file = prices.rename(f"{command}.csv")
    before = file.read_bytes()
    result = calibrant(command, file, "--out", ".")
    assert result.status == 2 and "overwrite" in result.err and file.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--import", "absent.py", "report", "prices.csv"], "absent.py"),
        (["report", "absent.csv"], "absent.csv"),
        (["report", "prices.csv", "--model", "garch"], "'svlj'"),
        (["report", "prices.csv", "--level", "99"], "between 0 and 1"),
        (["report", "prices.csv", "--horizon", "1000000"], "horizon"),
        (["report", "prices.csv", "--out", "prices.csv"], "a file"),
        (["report", "prices.csv", "--kind", "log"], "level|price"),
        (["fit", "prices.csv", "--out", "prices.csv"], "input file"),
        (["fit", "prices.csv", "--fix", "phi"], "--fix"),
        (["fit", "prices.csv", "--fix", "phi=2"], "support"),
        (["fit", "prices.csv", "--prior", "mu=Normal(0, 1)"], "--prior"),
        (["fit", "prices.csv", "--prior", "mu=Gauss(mu=0)"], "Gauss"),
        (["fit", "prices.csv", "--prior", "mu=Normal(mu='a')"], "--prior"),
        (["fit", "prices.csv", "--draws", "1000000000"], "draws"),
        (["backtest", "prices.csv", "--start", "soon"], "start"),
    ],
)
def test_a_mistake_gets_one_sentence(calibrant, prices, arguments, message):
    before = prices.read_bytes()
    result = calibrant(*arguments)
    assert result.status == 2 and re.search(f"^Error: .*({message})", result.err.splitlines()[-1])
    assert list(prices.parent.iterdir()) == [prices] and prices.read_bytes() == before
