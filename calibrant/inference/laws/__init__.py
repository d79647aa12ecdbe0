"""Distributions of the observations, each on its own kernels."""
