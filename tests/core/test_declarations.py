"""What a model must declare, and what a slip in a declaration is told."""

import inspect
from dataclasses import replace

import pytest

import calibrant as cb
from calibrant.inference.codec import subclasses
from calibrant.models.catalog import named_model
from tests.cases import PRESETS, RETURNS, each
from tests.toy import NormalReturns


@each(among=PRESETS)
def test_the_report_can_explain_every_parameter(name):
    model = PRESETS[name].model
    assert {p.name for p in model.parameters(model.read(PRESETS[name].y))} <= set(model.meanings)


def test_every_model_has_the_public_name_that_loading_needs():
    ours = [cls for cls in subclasses(cb.Model) if cls.__module__.startswith("calibrant.")]
    assert ours and all(getattr(cb, cls.__name__) is cls for cls in ours if not inspect.isabstract(cls))


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda sd: [replace(sd, start=-1.0)], "sd starts at -1.0, outside"),
        (lambda sd: [replace(sd, support=cb.supports.Positive)], "needs a support"),
        (lambda sd: [replace(sd, support=sd.prior, prior=sd.support)], "needs a support"),
        (lambda sd: [sd, sd], "More than one parameter is named 'sd'"),
    ],
)
def test_a_slip_is_named(slip, message):
    class Slipped(NormalReturns):
        def parameters(self, data):
            mean, sd = super().parameters(data)
            return [mean, *slip(sd)]

    with pytest.raises(cb.InputError, match=message):
        cb.mle(Slipped(), RETURNS)


def test_two_models_cannot_share_a_preset(monkeypatch):
    monkeypatch.setattr(cb.LocalLevel, "presets", {"sv": {}})
    with pytest.raises(cb.InputError, match="both have the preset 'sv'"):
        named_model("sv")


def test_arma_shows_both_orders():
    assert cb.ARMA(2, 1).describe() == "ARMA(p=2, q=1)"
