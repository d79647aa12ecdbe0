"""Gaussian processes on plain arrays: kernels, solvers, and the conditioned process."""

from calibrant.inference.gp.exact import Exact
from calibrant.inference.gp.factor import Solver
from calibrant.inference.gp.inducing import Inducing
from calibrant.inference.gp.kernel import RBF, Kernel, Linear, Matern, Periodic
from calibrant.inference.gp.kronecker import Kronecker
from calibrant.inference.gp.multi_output import MultiOutputGP
from calibrant.inference.gp.process import GP
from calibrant.inference.gp.search import fit_gp
from calibrant.inference.gp.ski import SKI
from calibrant.inference.gp.solvers import Auto

__all__ = [
    "GP",
    "RBF",
    "SKI",
    "Auto",
    "Exact",
    "Inducing",
    "Kernel",
    "Kronecker",
    "Linear",
    "Matern",
    "MultiOutputGP",
    "Periodic",
    "Solver",
    "fit_gp",
]
