"""The cost of a backtest, in posterior fits and beside stochvol's rolling refits."""

from collections.abc import Iterator

import calibrant as cb
from benchmarks.harness import Row, timed
from benchmarks.volatility import model_of, returns, stochvol


def run() -> Iterator[Row]:
    y, model = returns(), model_of("svl")
    cb.backtest(model, y[:1005], seed=1)
    one_fit, _ = timed(lambda: cb.sample(model, y[:5000], cores=1, seed=1))
    seconds, result = timed(lambda: cb.backtest(model, y[:5000], seed=1, cores=1))
    last = result.by_method["posterior"]["var_99"].iloc[-1] / cb.sample(
        model, y[:4999], seed=2
    ).forecast().var(0.99)
    yield Row(
        "4,000 days of svl, with challengers",
        seconds / one_fit,
        "fits",
        target=15,
        accuracy=f"last VaR {last - 1:+.2%} from a fresh fit's",
    )
    cb.sample(model_of("sv"), y[:200], seed=1), cb.mle(model_of("sv"), y[:200])
    ours, _ = timed(lambda: cb.backtest(model_of("sv"), y[:1005], seed=1, cores=1, challengers=False))
    yield Row(
        "5 days of sv after 1,000", ours, peer="stochvol svsample_roll", theirs=stochvol(y[:1005], "roll")[0]
    )
