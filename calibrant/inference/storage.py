"""Fits as ArviZ trees and netCDF files. docs/files.md describes the format."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import calibrant
from calibrant.errors import InputError
from calibrant.inference.codec import decode, encode
from calibrant.inference.data import Data
from calibrant.inference.fit import Fit
from calibrant.inference.map_estimate import MapFit
from calibrant.inference.mle import PointFit
from calibrant.inference.model import Model
from calibrant.inference.objective import Objective
from calibrant.inference.sample import Posterior
from calibrant.io.atomic import write_atomically
from calibrant.io.paths import PathLike, as_path

FORMAT_VERSION = 1
_HDF5 = b"\x89HDF"
_KINDS = {"fixed": Fit, "mle": PointFit, "map": MapFit, "mcmc": Posterior}


def versions() -> dict[str, str]:
    return {
        name: version(name)
        for name in ("calibrant", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", "scipy")
    }


def to_tree(fit: Fit) -> xr.DataTree:
    data, parameters = fit.data, fit.layout.parameters
    by_draw = {"chain": np.arange(fit.shape[0]), "draw": np.arange(fit.shape[1])}
    axes = {axis: list(labels) for p in parameters for axis, labels in p.coords.items()}
    rows, index_kind = _encode_index(data.index)
    observed = {"y": data.y} | ({} if data.untreated is None else {"untreated": data.untreated})
    groups = {
        "posterior": xr.Dataset(
            {p.name: ((*by_draw, *p.coords), fit.draws[p.name]) for p in parameters}, by_draw | axes
        ),
        "sample_stats": xr.Dataset(
            {name: _variable(name, values, *by_draw) for name, values in fit.sample_stats.items()}, by_draw
        ),
        "observed_data": xr.Dataset(
            {name: _variable("y", values, "row") for name, values in observed.items()}, {"row": rows}
        ),
        "constant_data": xr.Dataset(
            {name: _variable(name, values) for name, values in data.covariates.items()}
        ),
    }
    return xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs={"index": json.dumps(index_kind)})}
        | {name: group for name, group in groups.items() if group}
    )


def save(fit: Fit, path: PathLike) -> Path:
    _refuse_other_files(as_path(path))
    tree, data = to_tree(fit), fit.data
    described = {
        "name": data.name,
        "notes": data.notes,
        "details": dict(data.details),
        "covariates": list(data.covariates),
    }
    tree.attrs |= {
        "calibrant_format": FORMAT_VERSION,
        "model": json.dumps(encode(fit.model)),
        "data": json.dumps(described),
        "record": json.dumps({"versions": versions()} | fit.record),
        "diagnostics": " ".join(fit.diagnostics.problems) or "passed",
    }
    return write_atomically(path, tree.to_netcdf(engine="h5netcdf"))


def load(path: PathLike) -> Fit:
    """A fit written by `fit.save`. It runs no code from the file, so import a model of your own first."""
    path = as_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as tree:
            stored = tree.attrs.get("calibrant_format")
            if stored is None:
                raise InputError(f"{path} is a netCDF file, but not a fit saved by Calibrant.")
            if stored > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {stored}, and this Calibrant reads up to {FORMAT_VERSION}; upgrade it."
                )
            return _from_tree(tree.load())
    except InputError:
        raise
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is not a saved fit, or is damaged or cut short ({error}).") from error


def _refuse_other_files(path: Path) -> None:
    """A slip of the hand must not put a fit in the place of the prices that it came from."""
    if path.suffix != ".nc" and path.is_file():
        with path.open("rb") as file:
            if file.read(len(_HDF5)) not in (b"", _HDF5):
                raise InputError(
                    f"{path} exists and is not a saved fit; choose another name, such as fit.nc."
                )


def _from_tree(tree: xr.DataTree) -> Fit:
    def arrays(group: str) -> dict[str, Any]:
        return (
            {str(name): np.array(values) for name, values in tree[group].data_vars.items()}
            if group in tree
            else {}
        )

    described, record = json.loads(tree.attrs["data"]), json.loads(tree.attrs["record"])
    observed, constants = arrays("observed_data"), arrays("constant_data")
    data = Data(
        observed["y"],
        _decode_index(tree["observed_data"]["row"].to_numpy(), json.loads(tree.attrs["index"])),
        {name: constants[name] for name in described["covariates"]},
        described["name"],
        observed.get("untreated"),
        tuple(described["notes"]),
        described["details"],
    )
    objective = Objective(_decode_model(json.loads(tree.attrs["model"])), data)
    draws = arrays("posterior")
    ordered = {p.name: draws[p.name] for p in objective.layout.parameters}
    return _KINDS[record["method"]](objective, ordered, record, arrays("sample_stats"))


def _decode_model(stored: dict[str, Any]) -> Model:
    # Public names are lazy: asking for one imports the file that declares it.
    getattr(calibrant, stored["class"], None)
    return decode(stored)


def _variable(name: str, values: Any, *leading: str) -> tuple[tuple[str, ...], Any]:
    return (*leading, *(f"{name}_dim_{axis}" for axis in range(values.ndim - len(leading)))), values


def _encode_index(index: pd.Index) -> tuple[Any, dict[str, Any]]:
    """netCDF holds numbers, text and dates without a time zone; the rest goes beside them."""
    kind: dict[str, Any] = {
        "name": None if index.name is None else str(index.name),
        "dtype": str(index.dtype),
    }
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp().to_numpy(), kind | {"period": index.freqstr}
    if isinstance(index, pd.DatetimeIndex):
        naive = index.tz_convert(None) if index.tz else index
        return naive.to_numpy(), kind | {"unit": index.unit, "zone": str(index.tz) if index.tz else None}
    if pd.api.types.is_numeric_dtype(index):
        return index.to_numpy(), kind
    return np.array(list(map(str, index)), dtype=object), kind


def _decode_index(rows: Any, kind: dict[str, Any]) -> pd.Index:
    index = pd.Index(rows, name=kind["name"])
    if "period" in kind:
        return index.to_period(kind["period"])
    if "unit" in kind:
        index = index.as_unit(kind["unit"])
        return index.tz_localize("UTC").tz_convert(kind["zone"]) if kind["zone"] else index
    return index
