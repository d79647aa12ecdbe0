"""Models as JSON. Decoding builds only models, priors and `Storable` settings, and runs no stored code."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.model import Model
from calibrant.inference.priors import Prior


class Storable:
    """Marks a frozen dataclass, such as a GP kernel, that may be a setting of a saved model."""


def subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def encode(value: Any) -> Any:
    match value:
        case Prior():
            return {"prior": value.family, "on": value.on, "arguments": encode(value.arguments)}
        case Model() | Storable():
            dataclass: Any = value
            settings = {f.name: getattr(value, f.name) for f in fields(dataclass) if f.init}
            return {"class": type(value).__name__, "fields": encode(settings)}
        case Mapping():
            return {"mapping": {key: encode(item) for key, item in value.items()}}
        case tuple() | list():
            return [encode(item) for item in value]
        case None | bool() | int() | float() | str():
            return value
        case _ if hasattr(value, "__array__"):
            return np.asarray(value).tolist()
    raise InputError(f"A model setting of type {type(value).__name__} cannot be saved.")


def decode(stored: Any) -> Any:
    match stored:
        case {"prior": family, "on": on, "arguments": arguments}:
            return Prior(family, on=on, **decode(arguments))
        case {"class": name, "fields": settings}:
            known = {cls.__name__: cls for base in (Model, Storable) for cls in subclasses(base)}
            if name not in known:
                raise InputError(
                    f"The saved fit uses the class {name}; import or define it before loading. "
                    "On the command line, give its file with `calibrant --import FILE`."
                )
            return known[name](**decode(settings))
        case {"mapping": items}:
            return {key: decode(item) for key, item in items.items()}
        case list():
            return tuple(map(decode, stored))
    return stored
