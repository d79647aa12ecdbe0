"""The solvers by name, and the default choice among them."""

from dataclasses import dataclass

from calibrant.errors import check_choice
from calibrant.inference.arrays import Array
from calibrant.inference.gp.covariance import Terms
from calibrant.inference.gp.exact import Exact
from calibrant.inference.gp.factor import Noise, Solver
from calibrant.inference.gp.inducing import Inducing
from calibrant.inference.gp.kronecker import Kronecker
from calibrant.inference.gp.ski import SKI


@dataclass(frozen=True)
class Auto(Solver):
    """Kronecker where it applies, and Cholesky elsewhere. It never approximates."""

    def choose(self, terms: Terms, inputs: Array, noise: Noise) -> Solver:
        if inputs.shape[1] > 1 and not Kronecker().lacks(terms, inputs, noise):
            return Kronecker()
        return Exact().choose(terms, inputs, noise)


AUTO = Auto()
NAMED = {
    "auto": AUTO,
    "exact": Exact(),
    "kronecker": Kronecker(),
    "fitc": Inducing(method="fitc"),
    "sor": Inducing(method="sor"),
    "ski": SKI(),
}


def as_solver(solver: Solver | str) -> Solver:
    if isinstance(solver, Solver):
        return solver
    check_choice("solver", solver, NAMED)
    return NAMED[solver]
