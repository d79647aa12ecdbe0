"""Posterior samplers. Each module offers `run(objective, settings) -> Chains`."""
