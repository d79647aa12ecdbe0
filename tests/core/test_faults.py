"""Failed writes, bad files, stale caches and read-only installs."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import calibrant as cb
from tests.toy import NormalReturns

Y = np.random.default_rng(0).normal(0, 0.01, 50)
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
