"""Regression for rates between zero and one, such as default or recovery rates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from calibrant.errors import InputError, check_choice
from calibrant.inference.coefficients import coefficients, linear_predictor
from calibrant.inference.data import Data
from calibrant.inference.laws.base import Law
from calibrant.inference.laws.independent import IndependentBeta
from calibrant.inference.parameter import Layout, Parameter, Values
from calibrant.inference.priors import Prior
from calibrant.inference.regression import Pilot, Regression
from calibrant.inference.supports import Positive


@dataclass(frozen=True)
class BetaRegression(Regression):
    """y[i] ~ Beta with mean m[i] and variance m[i] (1 - m[i]) / (1 + precision), for data `(X, y)`.

    logit(m[i]) = intercept + X[i] . coefficient

    Rates of exactly 0 or 1 have no density. `squeeze=True` moves them inside, halfway to the nearest
    other rate or by 1 / (2 n) if that is less, and leaves all other rates as they are.
    """

    squeeze: bool = False

    def __post_init__(self) -> None:
        check_choice("squeeze", self.squeeze, (True, False))

    def parameters(self, data: Data) -> list[Parameter]:
        design, mean = self.design(data), data.observed.mean()
        # Rates very near a bound would dominate least squares on the logits.
        pilot = Pilot.of(design, special.logit(0.99 * data.y + 0.01 * mean))
        fitted = special.expit(design @ pilot.coefficients[0])
        ratio = np.mean(fitted * (1 - fitted)) / max(np.mean((data.y - fitted) ** 2), 1e-12 * mean**2)
        start = max(ratio - 1, 0.5)
        return [
            *coefficients(data, pilot, special.logit(mean), 2.5),
            Parameter("precision", Positive(), Prior("LogNormal", mu=np.log(start), sigma=3.0), start, start),
        ]

    def law(self, p: Values, covariates: Values) -> Law:
        return IndependentBeta(linear_predictor(p, covariates), p["precision"])

    def starts(self, data: Data, layout: Layout, rng: np.random.Generator) -> Iterator[Values]:
        """Least squares on the logits is close enough that one search will do."""
        yield layout.start

    def prepare(self, raw: Any) -> Data:
        data = super().prepare(raw)
        y = data.y
        outside, at_end = (y < 0) | (y > 1), (y == 0) | (y == 1)
        if outside.any():
            raise InputError(
                f"Rates must lie between 0 and 1, but y is {y[outside][0]:g} at "
                f"{data.label(int(outside.argmax()))}; divide percentages by 100."
            )
        if not at_end.any():
            return data
        if at_end.all():
            raise InputError("Every rate is 0 or 1: these are outcomes, which a Beta law cannot describe.")
        if not self.squeeze:
            raise InputError(
                f"A Beta law has no mass at 0 or 1, but y is {y[at_end][0]:g} at "
                f"{data.label(int(at_end.argmax()))}; squeeze=True moves such rates just inside."
            )
        low, high = (min(gaps.min(), 1 / len(y)) / 2 for gaps in (y[~at_end], 1 - y[~at_end]))
        note = f"{at_end.sum():,} rates of 0 or 1 were moved to {low:.3g} or 1 - {high:.3g}."
        squeezed = np.clip(y, low, min(1 - high, np.nextafter(1.0, 0.0)))
        return replace(data, y=squeezed, untreated=y, notes=(*data.notes, note))
