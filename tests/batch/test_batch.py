"""What a batch computes, keeps and redoes."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from typer.testing import CliRunner

import calibrant as cb
from calibrant.cli.app import app
from calibrant.inference import compiled
from calibrant.io.book import Book
from calibrant.io.series import SeriesFile
from calibrant.report.batch.job import Job, Result
from calibrant.report.batch.run import run_batch
from calibrant.report.batch.store import Store, folder_of
from calibrant.risk.measures import Measure


def redone(source, recipe, out, **options):
    names = []
    run_batch(Book(source), recipe, out, workers=1, on_row=lambda row: names.append(row["asset"]), **options)
    return names


@pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")
def test_a_row_is_the_fit_of_that_asset_alone(wide_file, recipe, reference):
    row = pd.read_csv(reference / "batch.csv", index_col="asset").loc["C"]
    y = cb.read_returns(wide_file, "C")
    posterior = cb.sample(recipe.model, y, recipe.draws, recipe.chains, seed=recipe.seed)
    assert (row["observations"], row["status"]) == (len(y), "failed checks")
    assert row["var_99_1d_predictive"] == posterior.forecast(1).var(0.99)
    assert row["var_99_1d_plug_in"] == cb.mle(recipe.model, y).forecast(1).var(0.99)


def test_python_takes_the_commands_settings(wide_file, recipe, reference, tmp_path):
    out = shutil.copytree(reference, tmp_path / "out")
    settings = {"measures": recipe.measures, "draws": recipe.draws, "chains": recipe.chains, "pages": False}
    summary = cb.batch(recipe.model, wide_file, out, columns=["B", "D"], workers=1, **settings)
    assert (list(summary.table.index), summary.reused) == (["B", "D"], 2)
    assert "1-day VaR 99%" in repr(summary) and "<table" in summary._repr_html_()


def test_the_summary_never_replaces_the_book(wide_file, recipe, tmp_path):
    source = shutil.copy(wide_file, tmp_path / "batch.csv")
    with pytest.raises(cb.InputError, match="overwrite"):
        cb.batch(recipe.model, source, tmp_path)
    assert source.read_bytes() == wide_file.read_bytes()


def test_a_rerun_redoes_only_what_changed_and_compiles_nothing(prices, recipe, reference, tmp_path):
    out, source = shutil.copytree(reference, tmp_path / "out"), tmp_path / "moved.csv"
    prices.iloc[::-1, ::-1].to_csv(source, sep=";")
    assert redone(source, recipe, out) == []

    changed = prices.assign(F=prices["A"][:100])
    changed.loc[changed.index[50], "B"] += 0.01
    changed.to_csv(source)
    (out / "assets" / "D" / "report.json").write_text('{"ok": tr')
    graphs = len(compiled._compiled)
    with event.install_recorder("numba:compile") as compilations:
        assert redone(source, recipe, out) == ["B", "D", "F"]
    assert (len(compiled._compiled), compilations.buffer) == (graphs, [])
    rows = [(folder / "batch.csv").read_text().splitlines() for folder in (reference, out)]
    assert [old == new for old, new in zip(*rows, strict=False)] == [True, True, False, True, True, True]


def test_every_setting_is_in_the_key(wide_file, recipe):
    reading = SeriesFile(wide_file).returns("A")
    changes = [
        {},
        {"draws": 21},
        {"chains": 3},
        {"seed": 2},
        {"measures": (Measure("VaR", 0.99, 2),)},
        {"model": cb.StochasticVolatility(leverage=True)},
        {"model": cb.StochasticVolatility(fixed={"phi": 0.9})},
        {"model": cb.StochasticVolatility(priors={"sigma": cb.Prior("HalfNormal", sigma=1)})},
    ]
    jobs = [Job(replace(recipe, **change), reading) for change in changes]
    jobs.append(Job(recipe, replace(reading, series=reading.series.shift(1, "D"))))
    assert len({job.key for job in jobs}) == len(jobs)


def test_a_result_counts_only_with_its_own_page(wide_file, recipe, tmp_path):
    store, job = Store(tmp_path), Job(replace(recipe, pages=True), SeriesFile(wide_file).returns("A"))
    store.save("A", job.key, Result({}, None))
    assert store.finished("A", job) is None
    store.save("A", job.key, Result({}, b"page"))
    assert store.finished("A", job) and store.finished("A", replace(job, recipe=recipe))
    (tmp_path / "assets" / "A" / "report.html").write_bytes(b"the page of a run that was killed")
    assert store.finished("A", job) is None


def test_bad_series_are_reported_and_the_rest_go_on(prices, recipe, tmp_path):
    table = prices[["A"]].assign(
        flat=5.0, short=prices["B"][-5:], oil=prices["A"] - 100, typo=["1.5", "x"] * 80, empty=np.nan
    )
    table.rename(columns={"flat": "=<b>flat</b>"}).to_csv(tmp_path / "wide.csv")
    summary = run_batch(Book(tmp_path / "wide.csv"), recipe, tmp_path, workers=1).table
    assert summary.loc["A", "var_99_1d_predictive"] > 0
    causes = {"short": "too short", "oil": "no log return", "typo": "'x' on line 3", "empty": "no values"}
    for name, cause in (causes | {"=<b>flat</b>": "constant"}).items():
        assert summary.loc[name, "status"] == "not fitted"
        assert cause in summary.loc[name, "problems"]
    assert "<b>flat" not in (tmp_path / "batch.html").read_text(encoding="utf-8")
    assert "\n'=<b>flat" in (tmp_path / "batch.csv").read_text(encoding="utf-8")


def test_every_name_has_a_folder_of_its_own():
    names = [
        "AAPL",
        "aapl",
        "BRK.B",
        "BRK/B",
        "BRK B",
        "..",
        "../x",
        "CON",
        "A.",
        "台積電",
        "鴻海",
        "X" * 300,
    ]
    folders = [folder_of(name) for name in names]
    assert len({folder.casefold() for folder in folders}) == len(names)
    assert all(folder.count("/") == 1 and ".." not in folder and len(folder) < 70 for folder in folders)
    assert folders[0] == "assets/AAPL"


def test_a_folder_of_files(prices, tmp_path):
    prices["A"].rename("Close").to_csv(tmp_path / "one.csv.gz")
    prices[["B", "C"]].to_parquet(tmp_path / "two.parquet")
    prices["D"].to_csv(tmp_path / "same.csv")
    prices["E"].to_excel(tmp_path / "same.xlsx")
    for name in ("broken.csv", ".hidden.csv", "~$same.xlsx", "notes.md", "weights.csv"):
        (tmp_path / name).write_text("nothing")
    book = Book(tmp_path, leave_out=[tmp_path / "weights.csv"])
    assets = dict(book)
    assert list(assets) == ["broken", "one", "same.csv", "same.xlsx", "two/B", "two/C"]
    assert book.ignored == ["notes.md"]
    assert assets["two/C"]().series.tolist() == prices["C"].dropna().tolist()
    with pytest.raises(cb.InputError, match=r"broken\.csv"):
        assets["broken"]()


def test_the_command_with_a_portfolio(wide_file, tmp_path):
    arguments = ["batch", str(wide_file), "--out", str(tmp_path), "--column", "A", "--weights", "a=100%"]
    arguments += ["--model", "sv", "--draws", "100", "--chains", "2", "--workers", "1", "--json"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 3
    assert "FAILED: A: " in result.stderr
    assets = json.loads(result.stdout)["assets"]
    assert list(assets) == ["(portfolio)", "A"]
    whole, alone = (row["var_99_1d_plug_in"] for row in assets.values())
    assert whole == pytest.approx(alone, rel=1e-4)
    for row in assets.values():
        assert f'href="{row["report"]}"' in (tmp_path / "batch.html").read_text(encoding="utf-8")
        assert "Risk report" in (tmp_path / row["report"]).read_text(encoding="utf-8")
