"""What a reader of a report should know about a series: likely splits, lone bad values and long gaps."""

import numpy as np
import pandas as pd

SPLITS = {(3, 2), *((shares, 1) for shares in (2, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 30, 40, 50))}
MOST_NOTES = 3
# In days. A market's longest holiday is under two weeks; between intraday bars, a long weekend is usual.
LONG_GAP, LONG_INTRADAY_GAP = 14, 5


def when(label: object) -> str:
    if isinstance(label, pd.Timestamp):
        return str(label.date() if label == label.normalize() else label)
    return f"row {label}"


def jump_notes(returns: pd.Series) -> list[str]:
    """Log returns far outside the rest that have the size of a split, or that the next one undoes."""
    moves = returns.to_numpy()
    if len(moves) < 5:
        return []
    usual = 1.5 * np.median(np.abs(moves))
    notes, undone = [], -1
    for at in np.flatnonzero(np.abs(moves) > max(10 * usual, 0.35)).tolist():
        size, day = abs(moves[at]), when(returns.index[at])
        change = (
            f"The price {'falls' if moves[at] < 0 else 'rises'} by a factor of {np.exp(size):.3g} on {day}"
        )
        new, old = min(SPLITS, key=lambda split: abs(np.log(split[0] / split[1]) - size))
        # A crash comes among other large moves, and a split does not.
        alone = np.sort(np.abs(moves[max(at - 5, 0) : at + 6]))[-2] < size / 3
        if at == undone:
            continue
        if at + 1 < len(moves) and abs(moves[at] + moves[at + 1]) < 0.15 * size:
            notes.append(f"{change} and goes straight back: likely a wrong value.")
            undone = at + 1
        elif alone and abs(np.log(new / old) - size) < min(max(3 * usual, 0.05), 0.15 * size):
            split = f"{new}-for-{old} split" if moves[at] < 0 else f"{old}-for-{new} reverse split"
            notes.append(f"{change}: likely an unadjusted {split}. Use adjusted prices.")
        elif size > np.log(2):
            notes.append(f"{change}: check for an unadjusted split or a change of unit.")
    return _few(notes, "such moves")


def gap_notes(index: pd.Index) -> list[str]:
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 3:
        return []
    steps = np.diff(index.to_numpy()) / np.timedelta64(1, "D")
    usual = np.median(steps)
    long = LONG_INTRADAY_GAP if usual < 1 else max(LONG_GAP, 2.5 * usual)
    notes = [
        f"There is a gap of {int(steps[at])} days between {when(index[at])} and {when(index[at + 1])}, "
        "which counts as one step."
        for at in np.flatnonzero(steps > long)
    ]
    return _few(notes, "long gaps")


def _few(notes: list[str], what: str) -> list[str]:
    if len(notes) <= MOST_NOTES + 1:
        return notes
    return [*notes[:MOST_NOTES], f"There are {len(notes) - MOST_NOTES:,} more {what}."]
