"""`python docs/draw_graphs.py` redraws the pictures of graphs.md. It needs Graphviz and its Python package."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import calibrant as cb
from calibrant.models.catalog import named_model

DOCS = Path(__file__).parent
y = np.random.default_rng(0).normal(0, 0.01, 250)
market = np.random.default_rng(1).normal(0, 0.01, 250)
pair = pd.DataFrame({"a": y, "b": market})
quotes = cb.read_option_chain(DOCS.parent / "data" / "simulated_chain.csv")
models = {
    name: named_model(name).to_pymc(y)
    for name in ("svlj", "regimes", "hamilton", "local-level", "noisy-ar1", "arma", "ou")
}
models |= {
    "latent": cb.StochasticVolatility(leverage=True).to_pymc(y, latent=True),
    "categorical": cb.CategoricalRegimes().to_pymc((y > 0).astype(float)),
    "multivariate": cb.MultivariateRegimes().to_pymc(pair),
    "moving-beta": cb.TimeVaryingBeta().to_pymc((market, y)),
    "market-beta": cb.MarketBeta().to_pymc((market, y)),
    "regression": cb.LinearRegression().to_pymc((market, y)),
    "beta-regression": cb.BetaRegression().to_pymc((market, 0.5 + y)),
    "gp": cb.GaussianProcess().to_pymc((market, y)),
    "multi-output-gp": cb.MultiOutputGaussianProcess().to_pymc((np.arange(250.0), pair)),
    "smile": cb.VolatilitySmile().to_pymc(quotes),
    "heston": cb.Heston(points=64).to_pymc(quotes),
}
(DOCS / "graphs").mkdir(exist_ok=True)
for name, model in models.items():
    picture = pm.model_to_graphviz(model).pipe("svg", encoding="utf-8")
    (DOCS / "graphs" / f"{name}.svg").write_text(re.sub(r"<!--.*?-->\n", "", picture, flags=re.DOTALL))
