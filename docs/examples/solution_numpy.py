"""The plain block in NumPy. Returning an array is fine.

resampler-oracle check solution_numpy.py
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def block(latents: Array, feats: Array, Wq: Array, Wk: Array, Wv: Array, Wo: Array, num_heads: int) -> Array:
    """Unrounded, in the arrays' own type."""
    context = np.concatenate([feats.reshape(-1, len(Wq)), latents])
    q, k, v = (
        x.reshape(len(x), num_heads, -1).swapaxes(0, 1) for x in (latents @ Wq, context @ Wk, context @ Wv)
    )
    scores = q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    output: Array = (weights @ v).swapaxes(0, 1).reshape(len(latents), -1) @ Wo + latents
    return output


def resampler_forward(
    latents: ArrayLike,
    feats: ArrayLike,
    Wq: ArrayLike,
    Wk: ArrayLike,
    Wv: ArrayLike,
    Wo: ArrayLike,
    num_heads: int,
) -> Array:
    L, X, wq, wk, wv, wo = (np.asarray(x, float) for x in (latents, feats, Wq, Wk, Wv, Wo))
    return np.round(block(L, X, wq, wk, wv, wo, num_heads), 4)
