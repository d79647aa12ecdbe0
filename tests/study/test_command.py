import json
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.conftest import calibrant  # noqa: F401

PRICES = Path(__file__).parents[2] / "data" / "simulated_prices.csv"
QUICK = ("--model", "local-level", "--draws", 30, "--chains", 2, "--workers", 1)


@pytest.fixture
def run(request):
    return lambda *arguments: request.getfixturevalue("calibrant")("study", PRICES, *QUICK, *arguments)


def test_the_page_the_json_and_the_csv(run):
    result = run("--size", 30, "--size", 60, "--replications", 2, "--truth", "noise_sd=0.5", "--json")
    figures = json.loads(result.out)
    assert not result.status
    assert figures == json.loads(Path("study/study.json").read_text())
    assert {row["truth"] for row in figures["recovery"] if row["parameter"] == "noise_sd"} == {0.5}
    assert [row["fits"] for row in figures["methods"]] == [2] * 6
    assert Path("study/study.html").read_text().count("<img") == 3
    assert len(pd.read_csv("study/study.csv")) == 2 * 2 * (2 + 2 + 3)


@pytest.mark.parametrize(("counts", "heading"), [((0, 1), "Is the sampler"), ((1, 0), "Are known")])
def test_either_experiment_alone(run, counts, heading):
    assert not run("--size", 30, "--replications", counts[0], "--sbc", counts[1]).status
    page = Path("study/study.html").read_text()
    assert [title for title in ("Is the sampler", "Are known") if title in page] == [heading]


def test_a_truth_that_is_no_number_is_refused(run):
    result = run("--truth", "noise_sd")
    assert result.status
    assert "--truth takes a name and a number" in result.err
