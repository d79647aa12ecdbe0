"""Hidden Markov recursions on logarithms, which no range of probabilities can underflow.

Tables are (states, dates), and sequence i covers the dates from `edges[i]` up to `edges[i + 1]`.
"""

import numpy as np

from calibrant.inference.arrays import Array
from calibrant.inference.kernels.jit import kernel
from calibrant.inference.kernels.lanes import WIDTH, broadcast, exp, load, log, store, where


@kernel
def propagate_logs(starts: Array, matrix: Array, table: Array, edges: Array, backwards: bool) -> Array:
    """`hmm.propagate`, with every argument and the result as logarithms. An impossible date is skipped."""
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


@kernel
def viterbi(log_initial: Array, log_transition: Array, table: Array, edges: Array) -> tuple[Array, float]:
    """The likeliest path and its joint log-density with the data. `table` is overwritten by the scores."""
    size, dates = table.shape
    width = -(-size // WIDTH) * WIDTH
    padded, best = np.zeros((size, width)), np.empty(width)
    for i in range(size):
        for j in range(size):
            padded[i, j] = log_transition[i, j]
    path, total = np.empty(dates, np.int64), 0.0
    for sequence in range(len(edges) - 1):
        begin, end = edges[sequence], edges[sequence + 1]
        for i in range(size):
            best[i] = log_initial[i]
        for date in range(begin, end):
            t = np.uint64(date)
            for i in range(size):
                table[i, t] += best[i]
            for j in range(0, width, WIDTH):
                top = broadcast(-np.inf)
                for i in range(size):
                    reach = table[i, t] + load(padded, i * width + j)
                    top = where(reach > top, reach, top)
                store(best, j, top)
        state = 0
        for i in range(size):
            if table[i, end - 1] > table[state, end - 1]:
                state = i
        total += table[state, end - 1]
        path[end - 1] = state
        for date in range(end - 2, begin - 1, -1):
            t, later = np.uint64(date), np.uint64(state)
            score = table[later, t] + padded[later, later]
            # Staying is usual, so this branch is well predicted and the dates overlap in the processor.
            for i in range(size):
                if table[i, t] + padded[i, later] > score:
                    state, score = i, table[i, t] + padded[i, later]
            path[t] = state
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
