"""Each draw's filter state after the data, kept with the draws so that nothing filters the past again."""

from collections.abc import Mapping, Sequence

import numpy as np

from calibrant.inference.arrays import Array

_MOST_VALUES = 4_000_000

type States = Sequence[Array] | Array
"""A state per draw. Those of one length may be the rows of a matrix."""


def carried_states(states: States, shape: tuple[int, ...]) -> dict[str, Array]:
    """Entries for `sample_stats`, from a state per flat draw; none if the states are absent or too large."""
    if states[0] is None:
        return {}
    even = isinstance(states, np.ndarray) and states.ndim == 2
    sizes = np.full(len(states), len(states[0])) if even else np.array([len(state) for state in states])
    if not 0 < sizes.max() * len(states) <= _MOST_VALUES:
        return {}
    if even:
        padded = np.asarray(states)
    else:
        padded = np.zeros((len(states), sizes.max()))
        padded[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(list(states))
    return {"carried_state": padded.reshape(*shape, -1), "carried_size": sizes.reshape(shape)}


def stored_states(sample_stats: Mapping[str, Array], draws: Sequence[int] | Array) -> States | None:
    """The states of the flat `draws`, if they were kept."""
    if "carried_state" not in sample_stats:
        return None
    sizes = sample_stats["carried_size"].ravel()
    padded = sample_stats["carried_state"].reshape(len(sizes), -1)
    if sizes.min() == padded.shape[1]:
        return padded[np.asarray(draws)]
    return [padded[draw, : sizes[draw]] for draw in draws]
