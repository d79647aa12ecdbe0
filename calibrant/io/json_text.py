"""Figures as strict JSON: a number that is not finite becomes null, and a table an object of its rows."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def to_json(figures: Any) -> str:
    return json.dumps(plain(figures), indent=2, allow_nan=False, default=str)


def plain(value: Any) -> Any:
    match value:
        case pd.DataFrame():
            numbered = isinstance(value.index, pd.RangeIndex)
            return plain(value.to_dict("records") if numbered else value.to_dict("index"))
        case pd.Series() | Mapping():
            return {str(plain(key)): plain(item) for key, item in value.items()}
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case list() | tuple():
            return [plain(item) for item in value]
        case pd.Timestamp():
            return (value.date() if value == value.normalize() else value).isoformat()
        case float() if not math.isfinite(value):
            return None
    return value
