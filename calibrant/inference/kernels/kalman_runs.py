"""The passes over a run of dates that share their gains: means forwards, and scores backwards.

Long series spend their time here. So each pass has a second form, for one observed series whose joint
vector fits in one set of lanes, with the gain folded into the matrix beforehand.
"""

import math

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import helper
from calibrant.inference.kernels.kalman_algebra import multiply
from calibrant.inference.kernels.kalman_compile import step
from calibrant.inference.kernels.kalman_step import FORECASTS, TAPE, row
from calibrant.inference.kernels.lanes import WIDTH, Lanes, broadcast, lane_numbers, load, store, total, where


@helper
def _accumulate(array: Array, at: int, value: Lanes) -> None:
    store(array, at, load(array, at) + value)


@helper
def _with_lane(lanes: Lanes, lane: int, value: float) -> Lanes:
    """Replacing a lane in memory instead would stall the load that follows."""
    gap = lane_numbers() - lane
    return where(gap * gap < 0.5, value, lanes)


@step
def carry_means(
    y: Array,
    start: int,
    begin: int,
    stop: int,
    keep: int,
    offsets: Array,
    effects: Array,
    gains: Array,
    first_gain: int,
    precisions: Array,
    means: Array,
    expected: Array,
    scratch: Array,
) -> float:
    """Fill `means` and `expected`, whose row 0 is date `start`; return the sum of squared standard errors."""
    (m, width), p = effects.shape, y.shape[1]
    # Masks for row numbers. Without a tape, two rows of `means` take turns.
    turns, forecasts = -1 if keep == TAPE else 1, -1 if keep >= FORECASTS else 0
    squares = 0.0
    if p == 1 and width == WIDTH and not math.isnan(y[begin, 0]):
        gain = load(gains, first_gain * WIDTH)
        for k in range(m):
            store(scratch, k * WIDTH, load(effects, k * WIDTH) - effects[k, m] * gain)
        for t in range(begin, stop):
            now, at = ((t - start) & turns) * WIDTH, row(offsets, t) * WIDTH
            forecast = offsets.flat[at + m]
            joint = load(offsets, at) + (y.flat[t] - forecast) * gain
            for k in range(m):
                joint += means.flat[now + k] * load(scratch, k * WIDTH)
                forecast += means.flat[now + k] * effects.flat[k * WIDTH + m]
            store(means, ((t - start + 1) & turns) * WIDTH, joint)
            expected.flat[(t - start) & forecasts] = forecast
            squares += (y.flat[t] - forecast) * (y.flat[t] - forecast)
        return squares * precisions[0]

    for t in range(begin, stop):
        now, after = (t - start) & turns, (t - start + 1) & turns
        for chunk in range(0, width, WIDTH):
            joint = load(offsets, row(offsets, t) * width + chunk)
            for k in range(m):
                joint += means[now, k] * load(effects, k * width + chunk)
            store(means, after * width + chunk, joint)
        for i in range(p):
            expected[(t - start) & forecasts, i] = means[after, m + i]
            if not math.isnan(y[t, i]):
                error = y[t, i] - means[after, m + i]
                squares += error * error * precisions[i]
                for chunk in range(0, width, WIDTH):
                    _accumulate(
                        means, after * width + chunk, error * load(gains, (first_gain + i) * width + chunk)
                    )
    return squares


@step
def carry_scores(
    y: Array,
    begin: int,
    stop: int,
    expected: Array,
    variances: Array,
    means: Array,
    gains: Array,
    first_gain: int,
    turned: Array,
    state: Array,
    joint: Array,
    squares: Array,
    by_effects: Array,
    by_offsets: Array,
    scratch: Array,
) -> None:
    """Carry the score in state[0] back, leaving the joint vector's, r, in joint[0].

    It adds r r' to `squares`, mean r' to `by_effects` and r to `by_offsets`.
    """
    (m, width), p = by_effects.shape, y.shape[1]
    folded = p == 1 and width == WIDTH and stop - begin > 1 and not math.isnan(y[begin, 0])
    for t in range(stop - 1, stop - 2 if folded else begin - 1, -1):
        for chunk in range(0, width, WIDTH):
            store(joint, chunk, load(state, chunk))
        for i in range(p - 1, -1, -1):
            if not math.isnan(y[t, i]):
                through = broadcast(0.0)
                for chunk in range(0, width, WIDTH):
                    through += load(gains, (first_gain + i) * width + chunk) * load(joint, chunk)
                score = (y[t, i] - expected[t, i]) * max(1 / variances[t, i], 0.0) - total(through)
                lane = (m + i) & (WIDTH - 1)
                store(joint, m + i - lane, _with_lane(load(joint, m + i - lane), lane, score))
        for chunk in range(0, width, WIDTH):
            scores, earlier = load(joint, chunk), broadcast(0.0)
            for j in range(m + p):
                earlier += joint[0, j] * load(turned, j * width + chunk)
                _accumulate(squares, j * width + chunk, joint[0, j] * scores)
            store(state, chunk, earlier)
            for k in range(m):
                _accumulate(by_effects, k * width + chunk, means[t, k] * scores)
            _accumulate(by_offsets, row(by_offsets, t) * width + chunk, scores)
    if not folded:
        return

    gain, own = load(gains, first_gain * WIDTH), _with_lane(broadcast(0.0), m, 1 / variances[begin, 0])
    for j in range(m + 1):
        lanes = load(turned, j * WIDTH)
        store(scratch, j * WIDTH, _with_lane(lanes, m, -total(lanes * gain)))
    for t in range(stop - 2, begin - 1, -1):
        scores = (y.flat[t] - expected.flat[t]) * own + joint.flat[m] * load(scratch, m * WIDTH)
        for k in range(m):
            scores += joint.flat[k] * load(scratch, k * WIDTH)
        store(joint, 0, scores)
        for k in range(m):
            _accumulate(squares, k * WIDTH, joint.flat[k] * scores)
            _accumulate(by_effects, k * WIDTH, means.flat[t * WIDTH + k] * scores)
        _accumulate(squares, m * WIDTH, joint.flat[m] * scores)
        _accumulate(by_offsets, row(by_offsets, t) * WIDTH, scores)
    multiply(state, joint, 0, 1, turned, m + 1)
