"""Finding models by the short names that `--model` takes."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from calibrant import models
from calibrant.errors import InputError, check_choice
from calibrant.inference.codec import subclasses
from calibrant.inference.model import Model


def presets() -> dict[str, type[Model]]:
    """Each short name, with the class that declares it: in this package, or in a user's imported file."""
    for module in iter_modules(models.__path__):
        if not module.name.startswith("_"):
            import_module(f"{models.__name__}.{module.name}")
    known: dict[str, type[Model]] = {}
    for cls in subclasses(Model):
        for name in vars(cls).get("presets", ()):
            if known.setdefault(name, cls) is not cls:
                raise InputError(
                    f"{known[name].__name__} and {cls.__name__} both have the preset {name!r}; rename one."
                )
    return known


def named_model(name: str, **options: Any) -> Model:
    """The model that `--model name` means, in any letter case. `options` may be `priors` and `fixed`."""
    known = presets()
    name = name if name in known else name.strip().lower()
    check_choice("The model", name, sorted(known))
    return known[name](**known[name].presets[name], **options)
