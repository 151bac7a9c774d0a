"""Inputs on which rounding errors are far from independent, as people and models make them.

`AWKWARD[kind](rng, case)` changes a dict of normal random matrices in place.
"""

import numpy as np

NAMES = ("latents", "feats", "Wq", "Wk", "Wv", "Wo")
AWKWARD = {}


def kind(function):
    AWKWARD[function.__name__.replace("_", "-")] = function
    return function


@kind
def sharp(rng, c):
    c["Wq"] *= rng.choice([3, 10, 30, 300])


@kind
def identity_weights(rng, c):
    for name in rng.choice(NAMES[2:], rng.integers(2, 5), replace=False):
        c[name] = np.eye(len(c[name]))


@kind
def tied_queries_and_keys(rng, c):
    c["Wk"] = c["Wq"]


@kind
def equal_latents(rng, c):
    c["latents"][:] = c["latents"][0]


@kind
def few_distinct_feats(rng, c):
    c["feats"] = c["feats"][np.arange(len(c["feats"])) % rng.integers(1, 5)]


@kind
def low_rank(rng, c):
    weight = c[rng.choice(NAMES[2:])]
    weight[:] = weight[:, :1] * rng.choice([-1, 1], len(weight))


@kind
def equal_heads(rng, c):
    for name in NAMES[2:5]:
        c[name] = np.tile(c[name][:, :16], len(c[name]) // 16)


@kind
def large_mean(rng, c):
    c[rng.choice(NAMES[:2])] += rng.choice([1, 4])


@kind
def outlier_channels(rng, c):
    for name in NAMES[:2]:
        c[name][:, :2] *= 20


@kind
def faint_attention(rng, c):
    c["Wo"] /= rng.choice([8, 64, 512])


@kind
def small_latents(rng, c):
    c["latents"] /= 64


@kind
def whole_numbers(rng, c):
    for name in NAMES[:2]:
        c[name] = np.round(c[name])


@kind
def flat_attention(rng, c):
    c["Wq"] *= rng.choice([0, 1e-2])


@kind
def attention_sink(rng, c):
    c["latents"][:, 0] = 2
    c["feats"][0] = rng.choice([0.5, 1]) * c["Wq"][0] @ c["Wk"].T * len(c["Wq"]) ** 0.5


def awkward_case(seed):
    """Up to three kinds at once, and the number of heads."""
    rng = np.random.default_rng(seed)
    latents, feats, d = rng.choice([1, 4, 16, 40]), rng.choice([3, 60, 500, 3000]), rng.choice([64, 256])
    case = {name: rng.standard_normal((d, d)) / d**0.5 for name in NAMES}
    case |= {"latents": rng.standard_normal((latents, d)), "feats": rng.standard_normal((feats, d))}
    kinds = rng.choice(list(AWKWARD), rng.integers(1, 4), replace=False)
    for name in kinds:
        AWKWARD[name](rng, case)
    return [case[name] for name in NAMES], int(rng.choice([1, 4, d // 16])), list(kinds)
