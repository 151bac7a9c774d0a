"""The plain block in pure Python.

resampler-oracle check solution.py
"""

import math

Matrix = list[list[float]]


def matmul(a: Matrix, b: Matrix) -> Matrix:
    columns = list(zip(*b, strict=True))
    return [[sum(x * y for x, y in zip(row, column, strict=True)) for column in columns] for row in a]


def softmax(scores: list[float]) -> list[float]:
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def resampler_forward(
    latents: Matrix, feats: Matrix, Wq: Matrix, Wk: Matrix, Wv: Matrix, Wo: Matrix, num_heads: int
) -> Matrix:
    context = feats + latents
    q, k, v = matmul(latents, Wq), matmul(context, Wk), matmul(context, Wv)
    width = len(Wo) // num_heads
    joined: Matrix = [[] for _ in latents]
    for start in range(0, len(Wo), width):
        head = slice(start, start + width)
        keys_transposed = [list(column) for column in zip(*(row[head] for row in k), strict=True)]
        scores = matmul([row[head] for row in q], keys_transposed)
        weights = [softmax([score / math.sqrt(width) for score in row]) for row in scores]
        for row, part in zip(joined, matmul(weights, [row[head] for row in v]), strict=True):
            row.extend(part)
    return [
        [round(x + residual, 4) for x, residual in zip(row, latent, strict=True)]
        for row, latent in zip(matmul(joined, Wo), latents, strict=True)
    ]
