"""Hidden Markov recursions on logarithms, which no range of probabilities can underflow.

Tables are (states, dates), and sequence i covers the dates from `edges[i]` up to `edges[i + 1]`.
"""

from typing import Any

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.hmm import registers
from calibrant.inference.kernels.jit import helper, kernel
from calibrant.inference.kernels.lanes import WIDTH, broadcast, exp, load, log, store, where


@kernel
def propagate_logs(starts: Array, matrix: Array, table: Array, edges: Array, backwards: bool) -> Array:
    """The logs of `hmm`'s `ahead` or `behind`, each date up to a constant. An impossible date is skipped.

    `matrix` is the log transition matrix going backwards, and its transpose going forwards.
    """
    size, dates = table.shape
    out, message, product = np.empty((size, dates + 1)), np.empty(size), np.empty(size)
    for sequence in range(len(edges) - 1):
        begin, end, step = edges[sequence], edges[sequence + 1], 1
        if backwards:
            begin, end, step = end - 1, begin - 1, -1
        for i in range(size):
            message[i] = starts[min(sequence, 1), i]
        for t in range(begin, end, step):
            top = -np.inf
            for i in range(size):
                out[i, t] = message[i]
                top = max(top, message[i] + table[i, t])
            for i in range(size):
                product[i] = message[i] + table[i, t] - top if top > -np.inf else message[i]
            for j in range(size):
                peak, inflow = -np.inf, 0.0
                for i in range(size):
                    peak = max(peak, matrix[j, i] + product[i])
                for i in range(size):
                    if matrix[j, i] + product[i] > peak - 40:
                        inflow += exp(matrix[j, i] + product[i] - peak)
                message[j] = peak + log(inflow) if inflow > 0 else -np.inf
    for i in range(size):
        out[i, dates] = message[i]
    return out


@helper
def _score_few(size: int, best: Any, score: Any, problem: tuple[Any, ...]) -> None:
    log_initial, moves, table, begin, end = problem
    for i in range(size):
        best[i] = log_initial[i]
    for t in range(np.uint64(begin), np.uint64(end)):
        for i in range(size):
            table[i, t] = score[i] = table[i, t] + best[i]
        for j in range(size):
            top = score[0] + moves[0, j]
            for i in range(1, size):
                top = score[i] + moves[i, j] if score[i] + moves[i, j] > top else top
            best[j] = top


@helper
def _score_many(size: int, best: Array, problem: tuple[Any, ...]) -> None:
    log_initial, moves, table, begin, end = problem
    for i in range(size):
        best[i] = log_initial[i]
    for t in range(np.uint64(begin), np.uint64(end)):
        for i in range(size):
            table[i, t] += best[i]
        for j in range(0, len(best), WIDTH):
            top = broadcast(-np.inf)
            for i in range(size):
                reach = table[i, t] + load(moves, i * len(best) + j)
                top = where(reach > top, reach, top)
            store(best, j, top)


@helper
def _trace_back(size: int, path: Array, problem: tuple[Any, ...]) -> float:
    _, moves, table, begin, end = problem
    date, state = end - 1, 0
    for i in range(size):
        if table[i, date] > table[state, date]:
            state = i
    score = table[state, date]
    while date >= begin:
        # Within a stay the dates do not depend on one another, so the processor overlaps them.
        later = np.uint64(state)
        while True:
            path[np.uint64(date)] = later
            date -= 1
            if date < begin:
                break
            t, rivals = np.uint64(date), 0
            for i in range(size):
                rivals += table[i, t] + moves[i, later] > table[later, t] + moves[later, later]
            if rivals:
                break
        for i in range(size):
            if table[i, date] + moves[i, later] > table[state, date] + moves[state, later]:
                state = i
    return score


@kernel(fastmath=False)
def viterbi(initial: Array, transition: Array, table: Array, edges: Array) -> tuple[Array, float]:
    """The likeliest path and its joint log-density with the data. `table` is overwritten by the scores."""
    size, dates = table.shape
    width = -(-size // WIDTH) * WIDTH
    log_initial, moves, spare = np.empty(size), np.zeros((size, width)), np.empty(width)
    for i in range(size):
        log_initial[i] = np.log(initial[i])
        for j in range(size):
            moves[i, j] = np.log(transition[i, j])
    path, total = np.empty(dates, np.int64), 0.0
    for sequence in range(len(edges) - 1):
        problem = (log_initial, moves, table, edges[sequence], edges[sequence + 1])
        if size == 2:
            _score_few(2, registers(0.0), registers(0.0), problem)
            total += _trace_back(2, path, problem)
        elif size == 3:
            _score_few(3, registers(0.0), registers(0.0), problem)
            total += _trace_back(3, path, problem)
        elif size == 4:
            _score_few(4, registers(0.0), registers(0.0), problem)
            total += _trace_back(4, path, problem)
        else:
            _score_many(size, spare, problem)
            total += _trace_back(size, path, problem)
    return path, total


@kernel
def sample_backwards(log_filtered: Array, log_transition: Array, edges: Array, uniforms: Array) -> Array:
    """A path given all the data for each row of `uniforms`, which has a column per date."""
    size = len(log_filtered)
    paths, weights = np.empty(uniforms.shape, np.int64), np.empty(size)
    for row in range(len(paths)):
        for sequence in range(len(edges) - 1):
            state = -1
            for t in range(edges[sequence + 1] - 1, edges[sequence] - 1, -1):
                top, total = -np.inf, 0.0
                for i in range(size):
                    weights[i] = log_filtered[i, t] + (log_transition[i, state] if state >= 0 else 0.0)
                    top = max(top, weights[i])
                for i in range(size):
                    total += exp(weights[i] - top)
                    weights[i] = total
                state = 0
                while state < size - 1 and weights[state] <= uniforms[row, t] * total:
                    state += 1
                paths[row, t] = state
    return paths
