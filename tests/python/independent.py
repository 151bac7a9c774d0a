"""The answer from mpmath, sharing no code and no method with the product."""

import mpmath
import numpy as np

exactly = np.vectorize(mpmath.mpf, otypes=[object])
sqrt = np.vectorize(mpmath.sqrt, otypes=[object])
exp = np.vectorize(mpmath.exp, otypes=[object])


def item_in_mpmath(latents, feats, Wq, Wk, Wv, Wo, heads, mask, options):
    def given(name, default=0):
        return exactly(np.array(options[name], float)) if np.size(options.get(name, [])) else default

    def norm(rows, name):
        if f"{name}_norm_weight" not in options:
            return rows
        size = rows.shape[-1]
        if options.get("norm", "layer") == "layer":
            rows = rows - rows.sum(-1, keepdims=True) / size
        rows = rows / sqrt((rows * rows).sum(-1, keepdims=True) / size + options.get("eps", 1e-5))
        return rows * given(f"{name}_norm_weight") + given(f"{name}_norm_bias")

    x, c = norm(latents, "latents"), norm(feats, "feats")
    placed, for_keys, for_values = x + given("latents_pos"), (c + given("feats_pos"))[mask], c[mask]
    if options.get("latents_in_keys", True):
        for_keys, for_values = np.vstack([for_keys, placed]), np.vstack([for_values, x])
    width = Wq.shape[1] // heads
    Q, K, V = (
        (rows @ W + given(bias)).reshape(len(rows), -1, width)
        for rows, W, bias in ((placed, Wq, "bq"), (for_keys, Wk, "bk"), (for_values, Wv, "bv"))
    )
    Q, K = norm(Q, "q"), norm(K, "k")
    joined = []
    for head in range(heads):
        shared = head * K.shape[1] // heads
        scores = Q[:, head] @ K[:, shared].T * options.get("scale", 1 / mpmath.sqrt(width))
        weights = exp(scores - scores.max(1, keepdims=True))
        joined.append(weights @ V[:, shared] / weights.sum(1, keepdims=True))
    return np.hstack(joined) @ Wo + given("bo") + (latents if options.get("residual", True) else 0)


def in_mpmath(latents, feats, Wq, Wk, Wv, Wo, heads, **options):
    latents, feats, *weights = (exactly(np.array(x, float)) for x in (latents, feats, Wq, Wk, Wv, Wo))
    if feats.size == 0:
        feats = feats.reshape(*feats.shape[:-1], 0, len(Wk))
    mask = np.array(options.get("mask", np.ones(feats.shape[-2])), bool)
    batch = np.broadcast_shapes(latents.shape[:-2], feats.shape[:-2], mask.shape[:-1])
    latents, feats = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (latents, feats))
    mask = np.broadcast_to(mask, batch + mask.shape[-1:])
    items = [
        item_in_mpmath(latents[i], feats[i], *weights, heads, mask[i], options) for i in np.ndindex(batch)
    ]
    return np.reshape(items, latents.shape)


def answer_in_mpmath(*arguments, digits=2000, **options):
    """The rounded rows and the ties. The caller sees to it that nothing but a tie comes within
    10^(-0.9 digits) of a boundary."""
    ties = []
    with mpmath.workdps(digits):
        all_units = in_mpmath(*arguments, **options) * 10_000
        rounded = np.zeros(all_units.shape)
        for place, units in np.ndenumerate(all_units):
            below = int(mpmath.floor(units))
            past = units - below - 0.5
            if is_tie := abs(past) < mpmath.mpf(10) ** (-9 * digits // 10):
                ties.append(list(place))
            rounded[place] = (below + (below % 2 if is_tie else past > 0)) / 10_000
    return rounded.tolist(), ties
