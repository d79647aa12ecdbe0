import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="file.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def prices():
    """Sixty business days around 1,000, so that some prices have a thousands mark and some have none."""
    steps = np.random.default_rng(3).normal(0, 0.012, 60)
    days = pd.bdate_range("2024-02-01", periods=60, name="date", unit="us")
    return pd.Series((1000 * np.exp(steps.cumsum())).round(2), days, name="Close")
