"""The block in NumPy, PyTorch and Arb, each written for speed."""

import numpy as np


def random_case(latents, feats, d, heads, seed=0):
    rng = np.random.default_rng(seed)
    weights = [rng.standard_normal((d, d)) / np.sqrt(d) for _ in range(4)]
    return rng.standard_normal((latents, d)), rng.standard_normal((feats, d)), *weights, heads


def split(rows, heads):
    return rows.reshape(len(rows), heads, -1).swapaxes(0, 1)


def join(by_head):
    return by_head.swapaxes(0, 1).reshape(by_head.shape[1], -1)


def exp_in_place(scores):
    """Returns the rows' totals."""
    scores -= scores.max(axis=-1, keepdims=True)
    return np.exp(scores, out=scores).sum(axis=-1, keepdims=True)


def numpy_direct(latents, feats, Wq, Wk, Wv, Wo, heads):
    context = np.concatenate([feats, latents])
    q = split(latents @ Wq, heads) * (len(Wo) // heads) ** -0.5
    weights = q @ split(context @ Wk, heads).swapaxes(1, 2)
    totals = exp_in_place(weights)
    return join(weights @ split(context @ Wv, heads) / totals) @ Wo + latents


def numpy_reordered(latents, feats, Wq, Wk, Wv, Wo, heads):
    context = np.concatenate([feats, latents])
    q = split(latents @ Wq, heads) * (len(Wo) // heads) ** -0.5
    weights = (q @ split(Wk, heads).swapaxes(1, 2)).reshape(heads * len(latents), -1) @ context.T
    totals = exp_in_place(weights).reshape(heads, -1, 1)
    return (
        join((weights @ context).reshape(heads, len(latents), -1) @ split(Wv, heads) / totals) @ Wo + latents
    )


def torch_attention(latents, feats, Wq, Wk, Wv, Wo, heads):
    import torch

    with torch.inference_mode():
        context = torch.cat([feats, latents])
        q, k, v = (split(x, heads)[None] for x in (latents @ Wq, context @ Wk, context @ Wv))
        return torch.addmm(latents, join(torch.nn.functional.scaled_dot_product_attention(q, k, v)[0]), Wo)


def random_options(latents, feats, d, heads, qk_norm):
    """Layer norms, biases, and a mask that hides the last eighth of the feats."""
    rng = np.random.default_rng(1)
    options = {name: 0.1 * rng.standard_normal(d) for name in ("bq", "bk", "bv", "bo")}
    for name, size in ({"latents": d, "feats": d} | dict.fromkeys("qk" * qk_norm, d // heads)).items():
        options[f"{name}_norm_weight"] = 1 + 0.1 * rng.standard_normal(size)
        options[f"{name}_norm_bias"] = 0.1 * rng.standard_normal(size)
    return options | {"mask": np.arange(feats) < feats - feats // 8}


def torch_with_options(latents, feats, Wq, Wk, Wv, Wo, heads, **given):
    import torch
    import torch.nn.functional as F

    def norm(x, name):
        weight = given.get(f"{name}_norm_weight")
        return x if weight is None else F.layer_norm(x, weight.shape, weight, given[f"{name}_norm_bias"])

    with torch.inference_mode():
        x = norm(latents, "latents")
        context = torch.cat([norm(feats, "feats"), x])
        terms = (("bq", x, Wq), ("bk", context, Wk), ("bv", context, Wv))
        q, k, v = (split(torch.addmm(given[bias], rows, W), heads)[None] for bias, rows, W in terms)
        mask = F.pad(given["mask"], (0, len(x)), value=True)[None]
        joined = join(F.scaled_dot_product_attention(norm(q, "q"), norm(k, "k"), v, mask)[0])
        return torch.addmm(latents + given["bo"], joined, Wo)


def arb_inputs(latents, feats, Wq, Wk, Wv, Wo, heads):
    """Converting and slicing are left out of Arb's time."""
    from flint import arb_mat

    def matrix(array):
        return arb_mat(array.tolist())

    per_head = [[matrix(w) for w in split(weight, heads)] for weight in (Wq, Wk, Wv)]
    return matrix(latents), matrix(np.concatenate([feats, latents])), *per_head, matrix(Wo)


def arb_forward(latents, context, Wq, Wk, Wv, Wo):
    from flint import arb, arb_mat

    scale = arb(Wq[0].ncols()).rsqrt()
    joined = [[] for _ in range(latents.nrows())]
    for wq, wk, wv in zip(Wq, Wk, Wv, strict=True):
        scores = (latents * wq * scale) * (context * wk).transpose()
        weights = [[score.exp() for score in row] for row in scores.tolist()]
        for row, part, row_weights in zip(
            joined, (arb_mat(weights) * (context * wv)).tolist(), weights, strict=True
        ):
            total = sum(row_weights)
            row.extend(x / total for x in part)
    return arb_mat(joined) * Wo + latents


def arb_units(balls):
    """Each entry in units of 1e-4, or None where its ball holds a boundary."""
    return [(x * 10_000 + 0.5).floor().unique_fmpz() for x in balls.entries()]
