"""Hand-made inputs, on which entries lie on rounding boundaries or the bound is too wide to settle them."""

import numpy as np

from peers import random_case

STRUCTURED = {}


def structured(description, table=STRUCTURED):
    def register(change):
        def make(latents, feats, d, heads):
            *matrices, _ = random_case(latents, feats, d, heads)
            case = dict(zip(("L", "X", "Wq", "Wk", "Wv", "Wo"), matrices, strict=True))
            change(case, d, d // heads)
            return *case.values(), heads

        table[description] = make
        return change

    return register


def to_integers(case, most):
    rng = np.random.default_rng(0)
    for name, matrix in case.items():
        case[name] = rng.integers(-most, most + 1, matrix.shape).astype(float)


def to_bfloat16(case, size):
    for name in ("L", "X"):
        bits = (case[name] * size).astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
        case[name] = bits.view(np.float32).astype(float)


def put_on_boundaries(case):
    case["L"] = (2 * np.floor(case["L"] * 16) + 1) / 32


def use_256_keys(case):
    case["X"] = np.resize(case["X"], (256 - len(case["L"]) % 256, case["X"].shape[1]))


@structured("integers, Wq = 0")
def _(case, d, width):
    use_256_keys(case)
    to_integers(case, 3)
    case["Wq"] *= 0


@structured("constants whose answer is a tie")
def _(case, d, width):
    for matrix in case.values():
        matrix[:] = 1 / 32
    case["Wv"][:] = 2


@structured("bfloat16 of size 12, identity weights")
def _(case, d, width):
    to_bfloat16(case, 12)
    case.update(dict.fromkeys(("Wq", "Wk", "Wv", "Wo"), np.eye(d)))


@structured("bfloat16, one head of Wv zeroed, Wo = I")
def _(case, d, width):
    to_bfloat16(case, 12)
    case["Wv"][:, :width] = 0
    case["Wo"] = np.eye(d)


@structured("integers up to 127")
def _(case, d, width):
    to_integers(case, 127)


@structured("integers up to 3, latents on boundaries")
def _(case, d, width):
    to_integers(case, 3)
    case["L"] += 1 / 32
    case["Wv"] *= 32


@structured("scores of 1e20")
def _(case, d, width):
    case["Wq"] *= 1e20


@structured("scores of 1e20 in one head")
def _(case, d, width):
    case["Wq"][:, :width] *= 1e20


@structured("feats of 1e30 that the weights cancel")
def _(case, d, width):
    case["X"][:, 0] *= 1e30
    case["X"][:, 1] = -case["X"][:, 0]
    for name in ("Wk", "Wv"):
        case[name][1] = case[name][0]


@structured("Wo of 1e-200, latents on boundaries")
def _(case, d, width):
    put_on_boundaries(case)
    case["Wo"] *= 1e-200


@structured("Wv and Wo of 1e-200, latents on boundaries")
def _(case, d, width):
    put_on_boundaries(case)
    case["Wv"] *= 1e-200
    case["Wo"] *= 1e-200


@structured("integers, scores of 1e-200")
def _(case, d, width):
    use_256_keys(case)
    to_integers(case, 3)
    case["Wq"] *= 2.0**-670


def cancel_in_pairs(case, half):
    put_on_boundaries(case)
    for name in ("Wq", "Wk", "Wv"):
        case[name][:, half:] = case[name][:, :half]
    case["Wo"][half:] = -case["Wo"][:half]


@structured("heads that cancel in pairs, latents on boundaries")
def _(case, d, width):
    cancel_in_pairs(case, d // 2)
    case["Wq"][:, d // 2 :] *= 4
    case["Wk"][:, d // 2 :] /= 4


@structured("the same, with the twins' Wq and Wk negated and reordered")
def _(case, d, width):
    cancel_in_pairs(case, d // 2)
    for name in ("Wq", "Wk"):
        twins = case[name][:, d // 2 :]
        twins[:] = -twins[:, np.arange(d // 2) ^ 1]


@structured("Wv Wo = 0, latents on boundaries")
def _(case, d, width):
    put_on_boundaries(case)
    case["Wv"][:, 1::2] = case["Wv"][:, ::2]
    case["Wo"][1::2] = -case["Wo"][::2]


@structured("feats in pairs with opposite values")
def pair_feats(case, d, width):
    put_on_boundaries(case)
    half, pairs = d // 2, len(case["X"]) // 2
    case["X"][pairs : 2 * pairs] = case["X"][:pairs] * np.repeat([1, -1], half)
    case["L"][:, half:] = case["Wk"][half:] = case["Wv"][:half] = 0


@structured("blur kernels as weights, bumps of 1e6 as inputs")
def _(case, d, width):
    for name, matrix in case.items():
        offsets = np.arange(len(matrix))[:, None] * d / len(matrix) - np.arange(d)
        case[name] = np.exp(-(offsets**2) / 18) * (1 if name[0] == "W" else 1e6)


def centre_the_keys(case):
    put_on_boundaries(case)
    pairs = case["X"][: (len(case["X"]) - len(case["L"])) // 2]
    case["X"] = np.vstack([pairs, -pairs, -case["L"]])


@structured("a flat mean on boundaries, scores of 1e-24")
def _(case, d, width):
    centre_the_keys(case)
    case["Wq"] *= 1e-24


@structured("a flat mean on boundaries, scores of 1e-400")
def _(case, d, width):
    centre_the_keys(case)
    case["Wq"] *= 1e-200
    case["Wk"] *= 1e-200


def blur_the_values(case, d):
    centre_the_keys(case)
    case["Wv"] = case["Wo"] = np.exp(-(np.subtract.outer(range(d), range(d)) ** 2) / 8)


@structured("a flat mean on boundaries, blur kernels as Wv and Wo")
def _(case, d, width):
    blur_the_values(case, d)
    case["Wq"] *= 0


@structured("the same with scores of 1e-100")
def _(case, d, width):
    blur_the_values(case, d)
    case["Wq"] *= 1e-100


@structured("the same with Wq = 0 in half of the heads, Wk = 0 in the rest")
def _(case, d, width):
    blur_the_values(case, d)
    case["Wq"][:, : d // 2] = case["Wk"][:, d // 2 :] = 0


@structured("the same with 1e-300 for those zeros")
def _(case, d, width):
    blur_the_values(case, d)
    case["Wq"][:, : d // 2] *= 1e-300
    case["Wk"][:, d // 2 :] *= 1e-300


@structured("the same with scores whose terms cancel")
def _(case, d, width):
    blur_the_values(case, d)
    case["Wq"][:, 1::2] = case["Wq"][:, ::2]
    case["Wk"][:, 1::2] = -case["Wk"][:, ::2]


def spread_sizes(case, names, least=0):
    rng = np.random.default_rng(0)
    for name in names:
        case[name] *= 10.0 ** -rng.integers(least, 300, case[name].shape)


@structured("heads that cancel in pairs, weights of sizes from 1 to 1e-300")
def _(case, d, width):
    spread_sizes(case, ("Wq", "Wk", "Wv", "Wo"))
    cancel_in_pairs(case, d // 2)


@structured("such heads, with the twins' weights negated, doubled and halved")
def _(case, d, width):
    spread_sizes(case, ("Wq", "Wk", "Wv", "Wo"))
    cancel_in_pairs(case, d // 2)
    for name, factor in (("Wq", -1), ("Wk", -1), ("Wv", 2)):
        case[name][:, d // 2 :] *= factor
    case["Wo"][d // 2 :] /= 2


@structured("Wv Wo = 0, feats and those weights of sizes from 1 to 1e-300")
def _(case, d, width):
    spread_sizes(case, ("X", "Wv", "Wo"))
    put_on_boundaries(case)
    case["Wv"][:, 1::2] = case["Wv"][:, ::2]
    case["Wo"][1::2] = -case["Wo"][::2]


@structured("feats in pairs, Wv and Wo of sizes from 1 to 1e-300")
def _(case, d, width):
    spread_sizes(case, ("Wv", "Wo"))
    pair_feats(case, d, width)


@structured("such Wv and Wo, whose terms cancel in threes")
def cancel_in_threes(case, d, width):
    spread_sizes(case, ("Wv", "Wo"))
    put_on_boundaries(case)
    case["Wv"] = np.repeat(case["Wv"][:, ::4], 4, axis=1)
    case["Wo"] = np.repeat(case["Wo"][::4], 4, axis=0) * np.resize([1, 1, -2, 0], (d, 1))


@structured("the same, with no two columns of Wv alike")
def _(case, d, width):
    cancel_in_threes(case, d, width)
    case["Wv"][::2, ::4] = case["Wv"][1::2, 1::4] = 0
    case["Wo"][2::4] /= 2


@structured("Wv and Wo of sizes from 1e-150 to 1e-300, latents on boundaries")
def _(case, d, width):
    spread_sizes(case, ("Wv", "Wo"), 150)
    put_on_boundaries(case)


# These need numbers of over a thousand bits. They are timed at one shape.
DEEP = {}


@structured("such Wv and Wo, which cancel with no factor in common", DEEP)
def _(case, d, width):
    spread_sizes(case, ("Wv", "Wo"))
    put_on_boundaries(case)
    Wv, Wo = case["Wv"], case["Wo"]
    Wv[::2, ::4] = Wv[1::2, 1::4] = Wo[2::4, ::2] = Wo[3::4, 1::2] = 0
    Wv[:, 2::4], Wv[:, 3::4] = Wv[:, ::4] + Wv[:, 1::4], Wv[:, ::4] - Wv[:, 1::4]
    Wo[::4], Wo[1::4] = -Wo[2::4] - Wo[3::4], Wo[3::4] - Wo[2::4]


def spread_all(case):
    spread_sizes(case, ("X", "Wq", "Wk", "Wv", "Wo"))


@structured("all sizes from 1 to 1e-300, feats in pairs with opposite values", DEEP)
def pair_all_keys(case, d, width):
    spread_all(case)
    put_on_boundaries(case)
    half, pairs = d // 2, case["X"][: (len(case["X"]) - len(case["L"])) // 2]
    case["X"] = np.vstack([pairs, np.vstack([pairs, case["L"]]) * np.repeat([1, -1], half)])
    case["Wk"][half:] = case["Wv"][:half] = 0


@structured("the same, but a pair's scores differ by 1e-300", DEEP)
def _(case, d, width):
    pair_all_keys(case, d, width)
    case["Wk"][d // 2 :] = 1e-300 * np.random.default_rng(0).uniform(-1, 1, (d // 2, d))


@structured("such sizes, heads that cancel but for 1e-300 in Wq", DEEP)
def _(case, d, width):
    spread_all(case)
    cancel_in_pairs(case, d // 2)
    case["Wq"][0] = np.repeat([0, 1e-300], d // 2)


@structured("such sizes, keys and heads that cancel only together", DEEP)
def _(case, d, width):
    spread_all(case)
    cancel_in_pairs(case, d // 2)
    centre_the_keys(case)
    case["Wq"][:, d // 2 :] *= -1
    case["Wo"][d // 2 :] *= -1
