"""Real downloads, against their right readings."""

import json

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from calibrant.io.series import SeriesFile

pytestmark = pytest.mark.shared


def test_every_export(shared, subtests):
    folder = shared / "data" / "exports"
    for name, right in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        with subtests.test(name):
            column = right["price_column"] if right.get("column_is_a_choice") else None
            reading = SeriesFile(folder / name).levels(column)
            values = reading.series if right["kind"] == "price" else 100 * np.expm1(reading.series)
            assert len(values) == right["n_valid"]
            assert values.name.lower() in right["price_column"].lower()
            span = [pd.Timestamp(right[end]).tz_localize(None) for end in ("first_date", "last_date")]
            assert values.index[[0, -1]].tolist() == span
            assert [*values.iloc[[0, -1]], values.min(), values.max()] == pytest.approx(
                [right[figure] for figure in ("first_price", "last_price", "min", "max")], rel=1e-12
            )
            assert not right["n_missing"] or f"{right['n_missing']} without a value" in reading.summary
            assert not any("likely" in note for note in reading.notes)


def test_negative_oil_price(shared):
    with pytest.raises(cb.InputError, match="2020-04-20"):
        cb.read_returns(shared / "data" / "exports" / "fred_wti_negative.csv")
