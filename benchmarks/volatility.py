"""Stochastic volatility on 5,030 S&P 500 returns, beside R's stochvol and a centred PyMC model."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from arch.data import sp500
from arviz_stats.base import array_stats

import calibrant as cb
from benchmarks.harness import Row, peer_programs, timed

PRIORS = {"mu": cb.Prior("Normal", mu=-9.0, sigma=3.0)}


def returns() -> pd.Series:
    y = np.log(sp500.load()["Adj Close"]).diff().dropna()
    return y - y.mean()


def model_of(name: str) -> cb.Model:
    return cb.StochasticVolatility(**cb.StochasticVolatility.presets[name], mean="zero", priors=PRIORS)


def stochvol(y: pd.Series, task: str) -> tuple[float, pd.DataFrame | None]:
    """CPU seconds and draws at stochvol's defaults."""
    rscript = peer_programs("r", "r-stochvol") / "Rscript"
    with tempfile.TemporaryDirectory() as folder:
        data, draws = Path(folder, "y.csv"), Path(folder, "draws.csv")
        np.savetxt(data, y)
        command = [rscript, Path(__file__).with_name("stochvol.R"), data, task, draws]
        seconds = float(
            subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1]
        )
        return seconds, pd.read_csv(draws) if draws.exists() else None


def our_rate(model: cb.Model, y: pd.Series) -> tuple[float, pd.DataFrame]:
    cb.sample(model, y[:200], seed=1)
    seconds, posterior = timed(lambda: cb.sample(model, y, cores=1, seed=1))
    return posterior.summary()["ess_bulk"].min() / seconds, posterior.summary()


def nuts_rate(model: pm.Model, chains: int) -> tuple[float, pd.Series]:
    names = ["mu", "phi", "sigma"]
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    nutpie.sample(compiled, draws=2, tune=2, chains=1, seed=1, progress_bar=False)
    seconds, trace = timed(
        lambda: nutpie.sample(compiled, chains=chains, cores=1, seed=1, progress_bar=False)
    )
    draws = {name: trace.posterior[name].to_numpy() for name in names}
    return min(map(array_stats.ess, draws.values())) / seconds, pd.Series(
        {name: x.mean() for name, x in draws.items()}
    )


def centred_model(y: pd.Series) -> pm.Model:
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", -9, 3), pm.HalfNormal("sigma", 0.5)
        phi = pm.Deterministic("phi", 2 * pm.Beta("half_phi", 20, 1.5) - 1)
        first = pm.Normal.dist(mu, sigma / pm.math.sqrt(1 - phi**2))
        h = pm.AR(
            "h",
            [mu * (1 - phi), phi],
            sigma=sigma,
            constant=True,
            init_dist=first,
            shape=len(y),
            initval=np.full(len(y), -9.0),
        )
        pm.Normal("y", 0, pm.math.exp(h / 2), observed=y.to_numpy())
    return model


def largest_gap(means: pd.Series, summary: pd.DataFrame) -> str:
    gaps = ((means - summary["mean"]) / summary["sd"]).abs().dropna()
    return f"means within {gaps.max():.2f} sd ({gaps.idxmax()})"


def run() -> Iterator[Row]:
    y, rates, summaries = returns(), {}, {}
    for name, target in (("sv", 20), ("svt", 100), ("svl", 100)):
        rates[name], summaries[name] = our_rate(model_of(name), y)
        seconds, draws = stochvol(y, name)
        draws = draws[summaries[name].index]
        theirs = min(array_stats.ess(draws[column].to_numpy()[None]) for column in draws) / seconds
        yield Row(
            f"Posterior, {name}",
            rates[name],
            "ESS/s",
            "stochvol",
            theirs,
            target,
            largest_gap(draws.mean(), summaries[name]),
        )
    yield Row("Posterior, svlj", our_rate(model_of("svlj"), y)[0], "ESS/s", "our svl", rates["svl"], 0.2)
    (ours, means), (theirs, _) = (
        nuts_rate(model_of("sv").to_pymc(y, latent=True), 4),
        nuts_rate(centred_model(y), 1),
    )
    yield Row(
        "Latent route, sv", ours, "ESS/s", "centred PyMC", theirs, 300, largest_gap(means, summaries["sv"])
    )
