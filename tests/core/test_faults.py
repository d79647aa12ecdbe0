"""Failed writes, bad files, odd names, stale caches and read-only installs."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import calibrant as cb
from calibrant.inference.objective import Objective
from calibrant.plots.style import to_png
from tests.cases import CASES, each, posterior
from tests.cli.conftest import calibrant as calibrant
from tests.toy import NormalReturns

Y = np.random.default_rng(0).normal(0, 0.01, 50)
DATA = Path(__file__).parents[2] / "data"
HOSTILE = "=<script>$x_{$/../%s"
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def saved(tmp_path):
    return cb.fix(NormalReturns(), Y, {"mean": 0, "sd": 0.01}).save(tmp_path / "fit.nc")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_harms_nothing(saved, monkeypatch, fault):
    before = saved.read_bytes()

    def fail(descriptor):
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        cb.fix(NormalReturns(), Y, {"mean": 0, "sd": 0.02}).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_kill_during_a_write_harms_nothing(saved):
    before = saved.read_bytes()
    script = f"""
import os, signal
from calibrant.io.atomic import write_atomically
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
write_atomically({str(saved)!r}, "new")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_a_fit_replaces_neither_a_folder_nor_a_file_of_another_kind(saved, tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("Date,Close")
    for path, message in ((prices, "not a saved fit"), (tmp_path, "a folder")):
        with pytest.raises(cb.InputError, match=message):
            cb.load(saved).save(path)
    assert prices.read_text() == "Date,Close"


@pytest.mark.parametrize("sampler", ["independence", "nuts"])
def test_an_interrupted_sampler_returns_nothing(sampler):
    script = f"""
import os, signal, threading, calibrant as cb, nutpie
from tests.toy import NormalReturns
y = cb.simulate(NormalReturns(), dict(mean=0, sd=1), n=100_000, seed=1)
cb.sample(NormalReturns(), y[:50], draws=10, sampler={sampler!r})
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
print(cb.sample(NormalReturns(), y, draws=20_000, sampler={sampler!r}))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=FIXTURES.parents[1]
    )
    assert not result.stdout and "KeyboardInterrupt" in result.stderr


def rewrite(path, **attributes):
    tree = xr.load_datatree(path)
    tree.attrs |= attributes
    tree.to_netcdf(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "cut short"),
        (lambda path: path.write_text("Date,Close"), "not a saved fit"),
        (
            lambda path: xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf"),
            "not a fit saved by Calibrant",
        ),
        (lambda path: rewrite(path, calibrant_format=2), "upgrade"),
        (lambda path: rewrite(path, model='{"class": "Popen", "fields": {"mapping": {}}}'), "class Popen"),
        (lambda path: path.unlink(), "no file"),
    ],
)
def test_a_bad_saved_fit_gets_a_clear_message(saved, damage, message):
    damage(saved)
    with pytest.raises(cb.InputError, match=message):
        cb.load(saved)


def test_format_1_opens_whole():
    posterior, point = cb.load(FIXTURES / "format-1-posterior.nc"), cb.load(FIXTURES / "format-1-mle.nc")
    assert posterior.model == cb.StochasticVolatility(
        leverage=True, priors={"sigma": cb.Prior("HalfNormal", sigma=0.4)}
    )
    assert (posterior.shape, posterior.data.label(0), posterior.record["seed"]) == ((2, 25), "2020-01-01", 1)
    assert cb.loglik(point.model, point.data.to_pandas(), point.params) == pytest.approx(point.loglik)
    refiltered = cb.fix(posterior.model, posterior.data, posterior.values_at(0))
    assert posterior.forecast().mixtures.quantile(0.01)[0] == pytest.approx(-refiltered.forecast().var(0.99))


def test_kernels_follow_their_sources_in_a_read_only_install(tmp_path):
    """Two jobs start at once on a cold cache; then a helper in another file changes."""
    package = shutil.copytree(
        Path(cb.__file__).parent, tmp_path / "calibrant", ignore=shutil.ignore_patterns("__pycache__")
    )
    kernels = package / "inference" / "kernels"
    # A file in the cache folder's place keeps even a superuser from writing there.
    (kernels / "__pycache__").touch()
    script = "from calibrant.inference.kernels.tridiagonal import *; print(colour(*np.full((4, 1), 4.0))[1])"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | {
        "XDG_CACHE_HOME": str(tmp_path / "cache")
    }

    def start():
        return subprocess.Popen(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
        )

    assert [float(job.communicate()[0]) for job in (start(), start())] == pytest.approx([-np.log(2)] * 2)
    assert list((tmp_path / "cache").rglob("*.nbc"))
    lanes = kernels / "lanes.py"
    lanes.write_text(lanes.read_text().replace("_LOG_2 = math.log(2.0)", "_LOG_2 = 1.0"))
    assert float(start().communicate()[0]) == pytest.approx(-1.0)


def with_hostile_names(table):
    table = pd.DataFrame(table).rename(columns=lambda name: f"{HOSTILE}{name}").rename_axis(HOSTILE)
    return table.squeeze(axis=1)


@pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")
@each(lambda case: case.inputs is not None or (case.y.ndim == 2 and "strike" not in case.y))
def test_names_stay_text_in_plots_notebooks_and_saved_fits(name, tmp_path):
    case, fitted = CASES[name], posterior(name)
    y = with_hostile_names(case.y)
    data = y if case.inputs is None else (with_hostile_names(case.inputs), y)
    fit = type(fitted)(Objective(case.model, data), fitted.draws, fitted.record)
    loaded = cb.load(fit.save(tmp_path / "fit.nc"))
    assert repr(loaded) == repr(fit) and "<script" not in loaded._repr_html_()
    # Read as mathematics, the name would raise an error.
    assert to_png(loaded.plot())


def test_names_stay_text_in_what_a_batch_writes(calibrant, tmp_path):
    source = "<script>$x_{$.csv"
    pd.read_csv(DATA / "simulated_prices.csv", names=["Date", HOSTILE], skiprows=1, nrows=100).to_csv(source)
    calibrant("batch", source, "--model", "sv", "--draws", 20, "--workers", 1, "--out", "out")
    assert {path.name for path in tmp_path.iterdir()} == {source, "out"}
    assert pd.read_csv("out/batch.csv")["asset"].tolist() == [f"'{HOSTILE}"]
    pages = [page.read_text() for page in Path("out").rglob("*.html")]
    assert len(pages) == 2 and all("&lt;script&gt;" in page and "<script" not in page for page in pages)


def test_a_report_points_out_a_split_and_a_gap(calibrant):
    prices = cb.read_prices(DATA / "simulated_prices.csv")[:200]
    pd.concat([prices[:60], prices[80:150], prices[150:] / 2]).to_csv("prices.csv")
    calibrant("report", "prices.csv", "--model", "sv", "--draws", 20)
    page = Path("report/report.html").read_text()
    assert "2-for-1 split" in page and "gap of 29 days" in page


COMMANDS = [
    *(f"{command} FILE" for command in ("report", "fit", "regimes", "smile", "backtest", "study", "batch")),
    "beta FILE --market good.csv",
    "beta good.csv --market FILE",
    "update point.nc FILE",
    "update FILE good.csv",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_wrong_file_ends_in_a_traceback(command, calibrant):
    shutil.copy(DATA / "simulated_prices.csv", "good.csv")
    shutil.copy(FIXTURES / "format-1-mle.nc", "point.nc")
    Path("folder").mkdir()
    Path("loop").symlink_to("loop")
    contents = {"empty": b"", "binary": bytes(range(256)) * 9, "one-row": b"Date,Close\n2030-01-02,1.5\n"}
    for name, content in contents.items():
        Path(name).write_bytes(content)
    for file in (*contents, "absent", "folder", "loop", "x" * 300):
        result = calibrant(*command.replace("FILE", file).split())
        # A batch reports the series that it cannot fit, and goes on.
        assert result.status == (3 if (command, file) == ("batch FILE", "one-row") else 2)
        assert result.err.splitlines()[-1].startswith(("Error: ", "FAILED: "))
