"""Each draw's filter state after the data, kept with the draws so that nothing filters the past again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from calibrant.inference.arrays import Array

_MOST_VALUES = 4_000_000


def carried_states(states: Sequence[Any] | Array, shape: tuple[int, ...]) -> dict[str, Array]:
    """Entries for `sample_stats`, from a state per flat draw; none if the states are absent or too large."""
    if states[0] is None:
        return {}
    sizes = np.array([len(state) for state in states])
    if not 0 < sizes.max() * len(states) <= _MOST_VALUES:
        return {}
    padded = np.zeros((len(states), sizes.max()))
    padded[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(list(states))
    return {"carried_state": padded.reshape(*shape, -1), "carried_size": sizes.reshape(shape)}


def stored_states(sample_stats: Mapping[str, Array], draws: Iterable[int]) -> list[Array] | None:
    """The states of the flat `draws`, if they were kept."""
    if "carried_state" not in sample_stats:
        return None
    sizes = sample_stats["carried_size"].ravel()
    padded = sample_stats["carried_state"].reshape(len(sizes), -1)
    return [padded[draw, : sizes[draw]] for draw in draws]
