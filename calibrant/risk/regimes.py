"""What a risk desk reads from a regime model: how long regimes last, and when to take risk off."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from calibrant.errors import InputError, check_count, check_level
from calibrant.inference.arrays import as_floats
from calibrant.inference.fit import STATE_DRAWS, Fit
from calibrant.inference.kernels.hmm_chain import stationary
from calibrant.inference.laws.hidden_markov.bands import pool_with_bands
from calibrant.inference.mle import PointFit
from calibrant.models.regime_chain import RegimeModel

ENTER, EXIT = 0.7, 0.3


def regime_table(fit: Fit, level: float = 0.9) -> pd.DataFrame:
    """A row per regime: its mean and sd, its long-run share of dates, and the expected length of a stay.

    That length is 1 / (1 - staying probability), in rows of the data. For a posterior it is the median over
    draws, since their mean need not exist.
    """
    check_level(level)
    size = _regime_model(fit).states
    transitions = np.array(fit.draws.get("transition", 1.0)).reshape(-1, size, size)
    stays = transitions.diagonal(0, 1, 2)
    ends = np.quantile(stays, [0.5 - level / 2, 0.5 + level / 2], axis=0)
    if isinstance(fit, PointFit) and size > 1 and "transition" not in fit.layout.fixed:
        ends = fit.conf_int(level).loc[[f"transition[{i}, {i}]" for i in range(size)]].to_numpy().T
    with np.errstate(divide="ignore"):
        duration, lower, upper = 1 / (1 - np.array([np.median(stays, axis=0), *ends]))
    moments = {name: fit.draws[name].mean(axis=(0, 1)) for name in ("mean", "sd") if name in fit.draws}
    columns = {name: value for name, value in moments.items() if value.ndim < 2} | {
        "share": np.mean([stationary(transition) for transition in transitions], axis=0),
        "stay": stays.mean(axis=0),
        "duration": duration,
        "duration_lower": lower,
        "duration_upper": upper,
    }
    return pd.DataFrame(columns, pd.RangeIndex(size, name="regime"))


def check_thresholds(enter: float, exit: float) -> None:
    if not (isinstance(enter, Real) and isinstance(exit, Real) and 0 < float(exit) <= float(enter) < 1):
        raise InputError(
            f"The thresholds must satisfy 0 < exit <= enter < 1, not exit {exit!r} and enter {enter!r}."
        )


def hysteresis(probability: Any, enter: float = ENTER, exit: float = EXIT) -> Any:
    """True from a probability above `enter` until one below `exit`. It starts False; NaN changes nothing."""
    check_thresholds(enter, exit)
    values = as_floats(probability, "The probabilities")
    if values.ndim != 1:
        raise InputError("The probabilities must be one series.")
    dates = np.arange(len(values))
    entered, left = (
        np.maximum.accumulate(np.where(crossed, dates, -1)) for crossed in (values > enter, values < exit)
    )
    signal = entered > left
    return (
        pd.Series(signal, probability.index, name="risk_off")
        if isinstance(probability, pd.Series)
        else signal
    )


def risky_regimes(model: RegimeModel, regimes: Sequence[int] | None = None) -> list[int]:
    """`regimes`, checked. The default is the model's riskiest."""
    if model.states == 1:
        raise InputError("A risk-off signal needs at least two regimes.")
    if regimes is None:
        return [model.riskiest]
    chosen = sorted(set(np.ravel(regimes).tolist()))
    check_count("The number of risk-off regimes", len(chosen), 1, model.states - 1)
    for regime in chosen:
        check_count("A risk-off regime", regime, 0, model.states - 1)
    return chosen


def risk_off(
    fit: Fit,
    enter: float = ENTER,
    exit: float = EXIT,
    regimes: Sequence[int] | None = None,
    level: float = 0.9,
) -> pd.DataFrame:
    """By date: the filtered `probability` of `regimes` with its band, and the signal `risk_off`.

    A date's row uses the returns up to its own, so the first position it can change is the next date's.
    The parameters are those of `fit`, and have seen all the data that it was calibrated on.
    """
    check_level(level)
    check_thresholds(enter, exit)
    chosen = risky_regimes(_regime_model(fit), regimes)
    draws = (
        {"probability": law.probabilities(fit.data.y)[:, chosen].sum(axis=1)} for law in fit.laws(STATE_DRAWS)
    )
    table = pd.DataFrame(pool_with_bands(draws, level), fit.data.index).clip(upper=1.0)
    return table.assign(risk_off=hysteresis(table["probability"], enter, exit))


def spells(signal: pd.Series) -> pd.DataFrame:
    """A row per run of True: its `first` and `last` dates, and its `length`."""
    changes = np.diff(signal.to_numpy(dtype=int), prepend=0, append=0)
    begins, ends = np.flatnonzero(changes == 1), np.flatnonzero(changes == -1)
    return pd.DataFrame(
        {"first": signal.index[begins], "last": signal.index[ends - 1], "length": ends - begins}
    )


def hindsight(fit: Fit) -> pd.DataFrame:
    """Smoothed probabilities, and the Viterbi path at the estimates. Both use later data."""
    names = [f"regime_{regime}" for regime in range(_regime_model(fit).states)]
    smoothed = fit.states("smoothed")[names]
    path = fit.objective.law(fit.layout.read(fit.params)).viterbi(fit.data.y).path
    return smoothed.add_prefix("smoothed_").assign(viterbi=path).add_prefix("hindsight_")


def _regime_model(fit: Fit) -> RegimeModel:
    if not (isinstance(fit, Fit) and isinstance(fit.model, RegimeModel)):
        raise InputError("This needs the fit of a regime model, such as cb.sample(cb.RegimeSwitching(), y).")
    return fit.model
