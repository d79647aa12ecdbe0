"""What the particle engine needs of a law. Each law's module registers its own versions."""

from calibrant.inference.particle_dynamics import linear_gaussian, volatility
from calibrant.inference.particle_dynamics.base import (
    PROPOSALS,
    Dynamics,
    bootstrap,
    find_guide,
    find_pilot,
    guided,
    named_entries,
    smoothing,
    steadily_guided,
)

__all__ = [
    "PROPOSALS",
    "Dynamics",
    "bootstrap",
    "find_guide",
    "find_pilot",
    "guided",
    "linear_gaussian",
    "named_entries",
    "smoothing",
    "steadily_guided",
    "volatility",
]
