"""The statement's function in NumPy. Returning an array is fine.

resampler-oracle check solution_numpy.py
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def resampler_forward(
    latents: ArrayLike,
    feats: ArrayLike,
    Wq: ArrayLike,
    Wk: ArrayLike,
    Wv: ArrayLike,
    Wo: ArrayLike,
    num_heads: int,
) -> NDArray[np.float64]:
    queries = np.asarray(latents)
    context = np.concatenate([np.reshape(feats, (-1, queries.shape[1])), queries])

    def heads(rows: NDArray[np.float64], weight: ArrayLike) -> NDArray[np.float64]:
        return np.matmul(rows, weight).reshape(len(rows), num_heads, -1).transpose(1, 0, 2)

    q, k, v = heads(queries, Wq), heads(context, Wk), heads(context, Wv)
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    joined = (weights @ v).transpose(1, 0, 2).reshape(len(queries), -1)
    return np.round(np.matmul(joined, Wo) + queries, 4)
