"""Surrogates as NumPy archives: plain arrays and a JSON header, with no pickle."""

import io
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from calibrant.errors import InputError
from calibrant.inference.arrays import Array
from calibrant.inference.gp import GP
from calibrant.io.atomic import write_atomically
from calibrant.io.paths import PathLike, as_path
from calibrant.pricing.cache import Cache
from calibrant.pricing.domain import Domain
from calibrant.pricing.emulator import Emulator
from calibrant.pricing.ledger import Ledger, Pricer
from calibrant.pricing.patch import Patch
from calibrant.pricing.training import make_kernel

FORMAT_VERSION = 1


def write(path: PathLike, cache: Cache, policy: Mapping[str, Any]) -> Path:
    layers, ledger = cache.surface.layers, cache.ledger
    header = {
        "calibrant_surrogate_format": FORMAT_VERSION,
        "bounds": cache.domain.bounds,
        "scales": cache.domain.scales,
        "outputs": ledger.outputs,
        "vectorised": bool(ledger.vectorised),
        "kernel": cache.kernel,
        "policy": policy,
        "layers": [{"noisy": layer.noisy, "added": layer.added} for layer in layers],
    }
    arrays: dict[str, Any] = {
        "header": json.dumps(header),
        "points": list(ledger.entries),
        "prices": list(ledger.entries.values()),
    }
    for number, layer in enumerate(layers):
        arrays |= {f"{name}_{number}": getattr(layer.gp, name) for name in ("theta", "X", "y", "noise")}
        arrays |= {f"{name}_{number}": getattr(layer, name) for name in ("misses", "centre", "scale")}
        if layer.patch:
            arrays[f"patch_X_{number}"], arrays[f"patch_y_{number}"] = layer.patch.learned
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return write_atomically(path, buffer.getbuffer())


def read(path: PathLike, pricer: Pricer | None) -> tuple[Cache, dict[str, Any]]:
    path = as_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(arrays["header"].item())
            if (version := header["calibrant_surrogate_format"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, newer than {FORMAT_VERSION}; upgrade Calibrant."
                )
            return _cache(header, arrays, pricer), dict(header["policy"])
    except InputError:
        raise
    except (BadZipFile, EOFError, LookupError, OSError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is not a saved surrogate, or is damaged or cut short ({error}).") from error


def _cache(header: Mapping[str, Any], arrays: Mapping[str, Array], pricer: Pricer | None) -> Cache:
    domain = Domain(header["bounds"], header["scales"])
    ledger = Ledger(pricer, domain.names, header["vectorised"], header["outputs"])
    ledger.entries = dict(zip(map(tuple, arrays["points"].tolist()), arrays["prices"], strict=True))
    layers = []
    for number, layer in enumerate(header["layers"]):
        theta, cube, y, noise, misses, centre, scale = (
            arrays[f"{name}_{number}"] for name in ("theta", "X", "y", "noise", "misses", "centre", "scale")
        )
        # The design is factorised apart from the prices learned later, so that a grid stays a grid.
        split, noise = len(misses[0]) - layer["added"], np.broadcast_to(noise, len(cube))
        kernel, patch = make_kernel(header["kernel"], len(domain)), None
        gp = GP(kernel, theta, cube[:split], y[:split], noise[:split])
        if split < len(cube):
            gp = gp.update(cube[split:], y[split:], noise[split:])
        elif layer["added"]:
            patch = Patch.of(gp).add(arrays[f"patch_X_{number}"], arrays[f"patch_y_{number}"])
        layers.append(Emulator(gp, misses, centre, scale, layer["noisy"], layer["added"], patch))
    return Cache(domain, ledger, header["kernel"], layers)
