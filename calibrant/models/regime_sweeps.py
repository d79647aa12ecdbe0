"""Between a regime model's parameters and the kernel that sweeps them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels import hmm_gibbs
from calibrant.inference.laws.hidden_markov.tables import make_room
from calibrant.inference.objective import Objective
from calibrant.inference.parameter import Parameter, Values

_STARTS = {"stationary": hmm_gibbs.STATIONARY, "uniform": hmm_gibbs.GIVEN, "estimated": hmm_gibbs.FLAT}


class Emissions(NamedTuple):
    """What the sweeps need to know of a model's emissions."""

    family: Any
    names: Sequence[str]
    """The parameters along a regime's row, in the family's order."""
    rank: int
    """The column of that row which orders the regimes."""
    slides: int = 0
    starts: Sequence[Values] = ()


def normal_arguments(parameter: Parameter) -> tuple[Any, Any]:
    """`mu` and `sigma` of a normal or log-normal prior, by entry of a regime's row."""
    shape = parameter.shape[1:]
    mu, sigma = (np.full(shape, parameter.prior.arguments[name], float)[()] for name in ("mu", "sigma"))
    return mu, sigma


class RegimeSweep:
    def __init__(self, objective: Objective, emissions: Emissions, initial: str) -> None:
        declared = {p.name: p for p in objective.layout.parameters}
        law = objective.law(objective.layout.start)
        concentration = np.array(declared["transition"].prior.arguments["a"], float)
        edges, self._regimes = law.edges(len(objective.data)), law.regimes
        self._plan = hmm_gibbs.Plan(edges, concentration, _STARTS[initial], emissions.rank, emissions.slides)
        self._family, self._hidden = emissions.family, len(law.hidden_chain()[0])
        make_room(self._hidden, len(objective.data))
        self.starts = emissions.starts
        self.cost = (len(objective.data) + 100) * (40 + 3 * self._hidden + objective.layout.size) * 1e-9
        # Each parameter's columns in the kernel's points, and its rows: all of them, or one if it is shared.
        self._places, self._width = {}, 0
        for name in ("transition", "initial", *emissions.names):
            if (p := declared.get(name)) is None:
                self._width += 1
                continue
            rows = law.regimes if {"regime", "from_regime"} & set(p.axes) else 1
            columns = slice(self._width, self._width + np.size(p.start) // rows)
            self._places[name], self._width = (rows, columns, p.shape), columns.stop

    def __call__(
        self, starts: Values, draws: int, thin: int, rng: np.random.Generator
    ) -> tuple[Values, Array, Array]:
        count = len(starts["transition"])
        packed = np.full((count, self._regimes, self._width), 1 / self._regimes)
        for name, (rows, columns, _) in self._places.items():
            packed[..., columns] = starts[name].reshape(count, rows, -1)
        shape = (count, draws)
        out = (np.empty(shape + packed.shape[1:]), np.empty(shape), np.empty((*shape, self._hidden)))
        # On a long series slides are dear and seldom needed, so they come in as thinning rises.
        share = min(thin**2 / 10 + 300 / self._plan.edges[-1], 1.0)
        plan = self._plan._replace(slides=self._plan.slides * float(share))
        hmm_gibbs.sweep(self._family, plan, packed, thin, rng, out)
        values = {
            name: out[0][..., :rows, columns].reshape(shape + own)
            for name, (rows, columns, own) in self._places.items()
        }
        return values, out[1], out[2]
