"""`python kiss_gp.py PROBLEM.npz ERROR SECONDS`: train GPyTorch's KISS-GP until its test error is ERROR.

The time reported is the training so far and one prediction of the mean, and it gives up when that passes
SECONDS. The checks on the way are free, and stopping at the first good step favours the peer.
"""

import json
import os
import signal
import sys
import time

import gpytorch
import numpy as np
import torch

NODES = {1: 400, 2: 80, 3: 32}


class KissGP(gpytorch.models.ExactGP):
    def __init__(self, X, y):
        super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
        columns = X.shape[1]
        rbf = gpytorch.kernels.RBFKernel(ard_num_dims=columns)
        rbf.lengthscale, self.likelihood.noise = 0.3, 0.1
        interpolated = gpytorch.kernels.GridInterpolationKernel(
            rbf, NODES[columns], columns, [(0.0, 1.0)] * columns
        )
        self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.ScaleKernel(interpolated)

    def forward(self, X):
        return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))


def test_error(model, points, truth):
    model.eval()
    with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
        return float(((model(points).mean - truth) ** 2).mean().sqrt())


def main(file, wanted, allowed):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with np.load(file) as problem:
        X, y, points, truth = (torch.tensor(problem[name]) for name in ("X", "y", "points", "truth"))
    model = KissGP(X, y).double()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    result = {"seconds": 0.0, "steps": 0, "error": np.inf, "stopped": False}

    def stop(*_):
        print(json.dumps(result | {"seconds": allowed, "stopped": True}), flush=True)
        os._exit(0)

    signal.signal(signal.SIGPROF, stop)
    while result["error"] > wanted:
        began = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, max(allowed - result["seconds"], 1e-3))
        model.train()
        optimiser.zero_grad()
        (-evidence(model(X), y)).backward()
        optimiser.step()
        stepped = time.process_time()
        result["seconds"] += stepped - began
        signal.setitimer(signal.ITIMER_PROF, max(allowed - result["seconds"], 1e-3))
        result |= {"error": test_error(model, points, truth), "steps": result["steps"] + 1}
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(result | {"seconds": result["seconds"] + time.process_time() - stepped}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
