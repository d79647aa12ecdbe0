"""Likelihoods, estimation and sampling. Nothing here knows a concrete model."""
