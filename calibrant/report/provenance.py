"""What every JSON result says: whether it passed its checks, and how it was made."""

from collections.abc import Sequence
from typing import Any

from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.mle import PointFit
from calibrant.inference.sample import Posterior
from calibrant.inference.storage import versions


def verdict(problems: Sequence[str]) -> dict[str, Any]:
    return {"ok": not problems, "problems": problems}


def describe_data(data: Data) -> dict[str, Any]:
    span = {"first": data.label(0), "last": data.label(-1)}
    return {"name": data.name, "observations": len(data), **span, "sha256": data.digest}


def describe_fit(fit: Fit) -> dict[str, Any]:
    """What a validator needs to repeat a fit."""
    described: dict[str, Any] = {
        "model": fit.model.describe(),
        "data": describe_data(fit.data),
        "fixed": fit.layout.fixed,
    }
    if isinstance(fit, PointFit):
        described["loglik"] = fit.loglik
    if isinstance(fit, Posterior):
        described["priors"] = [p.prior.describe(p.name) for p in fit.layout.free]
        described["sampling"] = {
            "chains": fit.shape[0],
            "draws": fit.shape[1],
            "divergences": fit.diagnostics.divergences,
        } | fit.record
    return described | {"versions": versions()}
