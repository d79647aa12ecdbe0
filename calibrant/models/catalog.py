"""Finding models: by their short names, and for a saved fit."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from calibrant import models
from calibrant.errors import check_choice
from calibrant.inference.codec import subclasses
from calibrant.inference.fit import Fit
from calibrant.inference.model import Model
from calibrant.io.atomic import PathLike


@cache
def _import_all() -> None:
    for module in iter_modules(models.__path__):
        if not module.name.startswith("_"):
            import_module(f"{models.__name__}.{module.name}")


def presets() -> dict[str, type[Model]]:
    """Each short name, with the class that declares it."""
    _import_all()
    return {name: cls for cls in subclasses(Model) for name in vars(cls).get("presets", ())}


def named_model(name: str, **options: Any) -> Model:
    """The model that `--model name` means. `options` may be `priors` and `fixed`."""
    known, name = presets(), name.strip().lower()
    check_choice("The model", name, sorted(known))
    return known[name](**known[name].presets[name], **options)


def load(path: PathLike) -> Fit:
    """A fit written by `fit.save`. Loading runs no code from the file."""
    from calibrant.inference.storage import restore

    _import_all()
    # The one model that is declared above this package, since it is built on a surrogate pricer.
    import_module("calibrant.pricing.heston_model")
    return restore(path)
