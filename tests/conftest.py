import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference answers and real files, for tests marked `shared`."""
    return Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def textbook(shared):
    return json.loads((shared / "reference" / "textbook_examples.json").read_text())
