"""The options that choose a model, its priors and fixed values, and the risk measures."""

import ast
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibrant.errors import InputError

if TYPE_CHECKING:
    from calibrant.inference.model import Model
    from calibrant.inference.priors import Prior
    from calibrant.risk.measures import Measure

DEFAULT_MODEL = "svtl"

Priors = Annotated[
    list[str] | None,
    typer.Option(
        "--prior",
        help="Such as 'sigma^2=InverseGamma(alpha=2.5, beta=0.025)'. May be repeated.",
        show_default=False,
    ),
]
Fixed = Annotated[
    list[str] | None, typer.Option("--fix", help="Such as phi=0.98. May be repeated.", show_default=False)
]
Levels = Annotated[
    list[float] | None,
    typer.Option("--level", help="Add VaR and ES at this level, such as 0.995.", show_default=False),
]
Horizons = Annotated[
    list[int] | None,
    typer.Option("--horizon", help="Add VaR and ES over this many days.", show_default=False),
]


def build_measures(levels: list[float] | None, horizons: list[int] | None) -> tuple["Measure", ...]:
    """The standard measures, and those that the options add."""
    from calibrant.risk.measures import STANDARD_MEASURES, Measure

    measures = list(STANDARD_MEASURES)
    if levels or horizons:
        for days in horizons or [1]:
            measures += [Measure("VaR", level, days) for level in levels or [0.99]]
            measures += [Measure("ES", level, days) for level in levels or [0.975]]
    return tuple(dict.fromkeys(measures))


def build_model(name: str, priors: list[str] | None = None, fixed: list[str] | None = None) -> "Model":
    from calibrant.models.catalog import named_model

    return named_model(name, priors=dict(map(_prior, priors or ())), fixed=named_values("--fix", fixed))


def named_values(option: str, texts: list[str] | None) -> dict[str, Any]:
    values = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        try:
            values[name.strip()] = ast.literal_eval(value.strip())
        except (SyntaxError, ValueError, TypeError):
            raise InputError(f"{option} takes a name and a number, such as phi=0.98, not {text!r}.") from None
    return values


def _prior(text: str) -> tuple[str, "Prior"]:
    from calibrant.inference.priors import Prior

    name, _, distribution = text.partition("=")
    try:
        match ast.parse(distribution.strip(), mode="eval").body:
            case ast.Call(func=ast.Name(id=family), args=[], keywords=keywords):
                return name.strip(), Prior(
                    family, **{str(word.arg): ast.literal_eval(word.value) for word in keywords}
                )
    except (SyntaxError, ValueError, TypeError):
        pass
    raise InputError(
        f"--prior takes a name and a PyMC distribution with named arguments, "
        f"such as 'mu=Normal(mu=-9, sigma=1)', not {text!r}."
    )
