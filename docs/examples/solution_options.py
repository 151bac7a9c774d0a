"""The block with every option, in NumPy.

resampler-oracle check solution_options.py --block idefics2
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


def block(
    latents: ArrayLike,
    feats: ArrayLike,
    Wq: ArrayLike,
    Wk: ArrayLike,
    Wv: ArrayLike,
    Wo: ArrayLike,
    num_heads: int,
    **options: Any,
) -> Array:
    def given(name: str) -> Array:
        return np.asarray(options[name] if np.size(options.get(name, [])) else 0.0)

    def norm(rows: Array, name: str) -> Array:
        if f"{name}_norm_weight" not in options:
            return rows
        if options["norm"] == "layer":
            rows = rows - rows.mean(-1, keepdims=True)
        rows = rows / np.sqrt((rows * rows).mean(-1, keepdims=True) + options["eps"])
        return np.asarray(rows * given(f"{name}_norm_weight") + given(f"{name}_norm_bias"))

    L, X, wq, wk, wv, wo = (np.asarray(x, float) for x in (latents, feats, Wq, Wk, Wv, Wo))
    X = X if X.size else X.reshape(*X.shape[:-1], 0, len(wk))
    L = np.broadcast_to(L, X.shape[:-2] + L.shape[-2:])
    width = len(wo) // num_heads

    def heads_of(rows: Array) -> Array:
        """As (key head, head in its group, row, column), so that a group shares its keys by broadcasting."""
        return np.moveaxis(rows.reshape(*rows.shape[:-1], wk.shape[1] // width, -1, width), -4, -2)

    x, c = norm(L, "latents"), norm(X, "feats")
    placed, for_keys, for_values = x + given("latents_pos"), c + given("feats_pos"), c
    if options.get("latents_in_keys", True):
        for_keys, for_values = np.concatenate([for_keys, placed], -2), np.concatenate([c, x], -2)
    q = norm(heads_of(placed @ wq + given("bq")), "q")
    k = norm(heads_of(for_keys @ wk + given("bk")), "k")
    v = heads_of(for_values @ wv + given("bv"))

    scores = q @ k.swapaxes(-1, -2) * options.get("scale", width**-0.5)
    if "mask" in options:
        hidden = ~np.asarray(options["mask"], bool)
        scores[..., : X.shape[-2]] += np.where(hidden, -np.inf, 0)[..., None, None, None, :]
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    heads = np.moveaxis(weights @ v / weights.sum(-1, keepdims=True), -2, -4)
    output: Array = heads.reshape(*L.shape[:-1], -1) @ wo + given("bo")
    return output + L if options.get("residual", True) else output


def resampler_forward(*arguments: Any, **options: Any) -> Array:
    return np.round(block(*arguments, **options), 4)
