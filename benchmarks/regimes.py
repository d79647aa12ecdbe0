"""Hidden Markov models against hmmlearn, statsmodels, and PyMC with a scan."""

import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import calibrant as cb
from benchmarks.harness import Row, best_time, timed
from calibrant.inference.arrays import Array
from calibrant.inference.diagnostics import diagnose
from calibrant.inference.laws.hidden_markov import GaussianHMM, baum_welch

SIZES = (500, 5_000, 500_000)
PEER = "hmmlearn, scaling"


def run() -> Iterator[Row]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        for size in SIZES:
            for states in (2, 3, 4) if size > 5_000 else (2, 3, 4, 8, 32):
                yield from kernels(states, size)
        for size in SIZES:
            yield point_estimate(size)
        yield from posteriors()


def example(states: int, size: int) -> tuple[GaussianHMM, Array]:
    """Returns in percent, where the peers' absolute tolerances suit them."""
    sd = np.geomspace(0.7, 0.9 * min(states, 5), states)
    law = GaussianHMM(0.97 * np.eye(states) + 0.03 / states, 0.15 - 0.12 * sd, sd)
    return law, law.simulate(size, np.random.default_rng(1))


def target(ratio: float, size: int, states: int = 2) -> float:
    return ratio if size == 5_000 and states <= 4 else 1


def kernels(states: int, size: int) -> Iterator[Row]:
    from hmmlearn import hmm

    (law, y), steps = example(states, size), 50 if size * states <= 20_000 else 3
    column, case = y[:, None], f"{states} states, {size:,} values"
    exact = {"covars_prior": 0, "min_covar": 1e-12, "implementation": "scaling"}

    def peer() -> Any:
        model = hmm.GaussianHMM(states, init_params="", n_iter=steps, tol=-np.inf, **exact)
        model.startprob_, model.transmat_ = law.first_probabilities, law.transition
        model.means_, model.covars_ = law.mean[:, None], law.sd[:, None] ** 2
        return model

    def row(work: str, ours: Any, theirs: Any, ratio: float, accuracy: str, per: int = 1) -> Row:
        times = (
            np.min(
                [[best_time(ours, 0.05), best_time(theirs, 0.05)] for _ in range(1 if size > 5_000 else 3)],
                axis=0,
            )
            / per
        )
        return Row(f"{work}, {case}", times[0], "s", PEER, times[1], target(ratio, size, states), accuracy)

    fixed = peer()
    gap = f"differs by {abs(law.loglik(y) - fixed.score(column)):.0e}"
    yield row("HMM log-likelihood", lambda: law.loglik(y), lambda: fixed.score(column), 3, gap)
    same = f"{(law.viterbi(y).path == fixed.predict(column)).mean():.0%} of dates agree"
    yield row("Viterbi", lambda: law.viterbi(y), lambda: fixed.decode(column), 3, same)

    def climb() -> Any:
        return baum_welch(law, y, max_steps=steps, tolerance=0, floor=1e-9)

    gap = f"differs by {abs(climb().history[1] - peer().fit(column).monitor_.history[1]):.0e} after a step"
    yield row("Baum-Welch step", climb, lambda: peer().fit(column), 8, gap, steps)


def point_estimate(size: int) -> Row:
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    y, model = example(2, size)[1], cb.RegimeSwitching()

    def peer() -> Any:
        return MarkovRegression(y, 2, switching_variance=True).fit(cov_type="none", return_params=True)

    theirs, found = min((timed(peer) for _ in range(1 if size > 5_000 else 3)), key=lambda run: run[0])
    gain = cb.mle(model, y).loglik - MarkovRegression(y, 2, switching_variance=True).loglike(found)
    ours, accuracy = best_time(lambda: cb.mle(model, y)), f"log-likelihood {gain:+.0e} on the peer's"
    return Row(f"Regime MLE, {size:,} values", ours, "s", "statsmodels", theirs, target(10, size), accuracy)


def scan_model(y: Array) -> Any:
    """`RegimeSwitching()` with the same priors, as a PyMC user writes it."""
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    with pm.Model() as model:
        data = pm.Data("y", y)
        mean = pm.Normal("mean", data.mean(), data.std(), shape=2)
        order = pm.distributions.transforms.ordered
        log_sd = pm.Normal("log_sd", pt.log(data.std()), 0.75, shape=2, transform=order, initval=[-0.4, 0.6])
        stay = pm.Beta("stay", 9, 1, shape=2)
        transition = pt.stack([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        densities = pt.exp(pm.logp(pm.Normal.dist(mean, pt.exp(log_sd)), data[:, None]))

        def step(density: Any, predicted: Any, transition: Any) -> Any:
            joint = predicted * density
            return (joint[:, None] * transition).sum(axis=0) / joint.sum(), joint.sum()

        first = (1 - stay[::-1]) / (2 - stay.sum())
        _, evidence = pytensor.scan(step, [densities], [first, None], [transition], return_updates=False)
        pm.Potential("loglik", pt.log(evidence).sum())
    return model


def posteriors() -> Iterator[Row]:
    """The least bulk ESS per CPU second, warm-up included and compilation not."""
    import nutpie

    compiled, model = nutpie.compile_pymc_model(scan_model(example(2, 500)[1])), cb.RegimeSwitching()
    for size in SIZES[:2]:
        y = example(2, size)[1]
        cb.sample(model, y, seed=0, cores=1)
        ours, fit = timed(lambda y=y: cb.sample(model, y, seed=1, cores=1))
        settings = {"draws": 1000, "tune": 300, "chains": 1, "cores": 1, "seed": 1, "progress_bar": False}
        theirs, trace = timed(
            lambda y=y, settings=settings: nutpie.sample(compiled.with_data(y=y), **settings)
        )
        mean, log_sd, stay = (trace.posterior[name].to_numpy() for name in ("mean", "log_sd", "stay"))
        labels = ["mean[0]", "mean[1]", "sd[0]", "sd[1]", "transition[0, 0]", "transition[1, 1]"]
        draws, summary = np.concatenate([mean, np.exp(log_sd), stay], axis=-1), fit.summary().loc[labels]
        gap = (np.abs(summary["mean"] - draws.mean(axis=(0, 1))) / summary["sd"]).max()
        rates = summary["ess_bulk"].min() / ours, diagnose(draws, labels).table["ess_bulk"].min() / theirs
        work, accuracy = f"Regime posterior, {size:,} values", f"means within {gap:.2f} sd"
        yield Row(work, rates[0], "ESS/s", "PyMC scan, nutpie", rates[1], target(20, size), accuracy)
