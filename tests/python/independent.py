"""The answer from mpmath, sharing no code and no method with the product."""

import mpmath


def in_mpmath(latents, feats, Wq, Wk, Wv, Wo, heads):
    L, C, Wq, Wk, Wv, Wo = map(mpmath.matrix, (latents, feats + latents, Wq, Wk, Wv, Wo))
    Q, K, V = L * Wq, C * Wk, C * Wv
    width = Q.cols // heads
    root = mpmath.sqrt(width)
    joined = mpmath.zeros(Q.rows, Q.cols)
    for i in range(Q.rows):
        for first in range(0, Q.cols, width):
            columns = range(first, first + width)
            scores = [sum(Q[i, c] * K[j, c] for c in columns) / root for j in range(K.rows)]
            weights = [mpmath.exp(score - max(scores)) for score in scores]
            for c in columns:
                joined[i, c] = sum(w * V[j, c] for j, w in enumerate(weights)) / sum(weights)
    return joined * Wo + L


def answer_in_mpmath(*arguments, digits=2000):
    """The rounded rows and the ties. The caller sees to it that nothing but a tie comes within
    10^(-0.9 digits) of a boundary."""
    rows, ties = [], []
    with mpmath.workdps(digits):
        for i, row in enumerate((in_mpmath(*arguments) * 10_000).tolist()):
            rows.append([])
            for j, units in enumerate(row):
                below = int(mpmath.floor(units))
                past = units - below - 0.5
                if is_tie := abs(past) < mpmath.mpf(10) ** (-9 * digits // 10):
                    ties.append([i, j])
                rows[-1].append((below + (below % 2 if is_tie else past > 0)) / 10_000)
    return rows, ties
