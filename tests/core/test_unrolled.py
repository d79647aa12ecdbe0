"""Unrolled graphs against PyTensor's own evaluation."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from calibrant.inference.unrolled import unroll

GRAPHS = {
    "broadcast": lambda s, v, m: s * m / v - v[::-1] ** s,
    "reductions": lambda s, v, m: m.sum(axis=0) + m.prod() + m.max(axis=1).min() + v[:0].sum(),
    "running sums": lambda s, v, m: pt.cumsum(m, axis=1).T.reshape((6,)),
    "joins": lambda s, v, m: pt.concatenate([[1, -np.inf], v, pt.stack([s, 2]), pt.zeros(2)]),
    "repeated indices": lambda s, v, m: pt.inc_subtensor(v[[0, 0, 2]], m[1]) + v[[2, 2, 1]],
    "overwriting": lambda s, v, m: pt.set_subtensor(m[:, 1], s) + pt.full((2, 3), s),
    "counting": lambda s, v, m: s * ((m > 0).sum() + (v > 0)[::-1] - pt.all(v > 0) + pt.any(m > 0)),
    "outside the domain": lambda s, v, m: pt.stack([pt.log(-abs(v)), v / pt.floor(s / 3), pt.exp(1e5 * v)]),
    "switches": lambda s, v, m: 1 / pt.switch(v > 0, pt.sqrt(v), 0) + pt.clip(m, -0.5, s),
    "special functions": lambda s, v, m: pt.gammaln(abs(v)) + pt.erfc(v) + pt.softplus(m) + pt.sigmoid(s),
    "stabilised": lambda s, v, m: pt.log(1 + pt.exp(800 * s)) + pt.logaddexp(0.0, 900 * v),
    "constant": lambda s, v, m: pt.eye(2) * m.shape[1],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_values_and_gradients_are_pytensors(name):
    inputs = [pt.tensor(shape=shape) for shape in [(), (3,), (2, 3)]]
    value = GRAPHS[name](*inputs)
    slopes = pytensor.grad(pt.sin(value).sum(), inputs, disconnected_inputs="ignore")
    outputs = [value] if name == "outside the domain" else [value, *slopes]
    ours = unroll(inputs, outputs)
    mode = pytensor.compile.Mode("py", "fast_compile").including("stabilize")
    theirs = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    rng = np.random.default_rng(0)
    for _ in range(3):
        arrays = np.array(rng.uniform(1, 2)), rng.normal(size=3), rng.normal(size=(2, 3))
        with np.errstate(all="ignore"):
            expected = theirs(*arrays)
        for found, wanted in zip(ours(*arrays), expected, strict=True):
            assert_allclose(found, wanted, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("shape", "graph"),
    [
        ((None,), pt.exp),
        ((1000,), pt.exp),
        ((2, 2), pt.linalg.inv),
        ((3,), lambda x: x[x > 0]),
        ((3,), lambda x: x[x[0].astype(int)]),
    ],
)
def test_other_graphs_are_left_to_the_compiler(shape, graph):
    x = pt.tensor(shape=shape)
    assert unroll([x], [graph(x)]) is None
