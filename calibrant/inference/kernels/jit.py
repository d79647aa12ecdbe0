"""The decorator that compiles every kernel, with a disk cache that cannot go stale.

Numba stamps a cached function with its own file alone, so an edit to a helper elsewhere would leave
its callers stale. The locators here stamp it with every Calibrant file that its module imports.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from calibrant\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)

# Everything but the assumptions of no NaN and no infinity: missing values are NaN.
_FAST_MATH = {"arcp", "contract", "afn", "reassoc", "nsz"}


@cache
def _source_stamp(file: Path) -> bytes:
    source = file.read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    for module, names in _IMPORT.findall(source):
        base = _PACKAGE.joinpath(*module.split("."))
        for imported in [base, *(base / name for name in re.findall(r"\w+", names))]:
            if imported.with_suffix(".py").is_file():
                digest.update(_source_stamp(imported.with_suffix(".py")))
    return digest.digest()


def _stamped(locator: Any) -> type:
    class Stamped(locator):
        def get_source_stamp(self) -> bytes:
            return _source_stamp(Path(self._py_file))

        @classmethod
        def from_function(cls, py_func: Callable[..., Any], py_file: str) -> Any:
            ours = Path(py_file).is_relative_to(_PACKAGE / "inference" / "kernels")
            return super().from_function(py_func, py_file) if ours else None

    return Stamped


caching.CacheImpl._locator_classes[:0] = map(
    _stamped, (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator)
)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit`: cached on disk, free of the GIL, and with NumPy's rules for division by zero."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": _FAST_MATH} | options
    return numba.njit(**options)(function) if function else numba.njit(**options)


def helper(function: Callable[..., Any]) -> Any:
    """A small function for kernels alone, which LLVM inlines into them."""
    return kernel(function, cache=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
