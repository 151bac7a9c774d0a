"""Wrong implementations of the block, one realistic bug each, in NumPy.

`WRONG[name](mode)` is a fresh callable. `Correct` is the same kernel with no bug.
"""

import math
import re

import ml_dtypes
import numpy as np

MODES = ("statement", "float64", "float32", "float16", "bfloat16")
DOUBLE, WIDE, HALF = MODES[:2], MODES[:3], MODES[3:]
STORAGE = dict(zip(MODES, (np.float64, np.float64, np.float32, np.float16, ml_dtypes.bfloat16), strict=True))
WRONG = {}


def through(x, dtype):
    """Round x to dtype and keep its own type."""
    return x.astype(dtype).astype(x.dtype)


def row_max(s):
    return s.max(-1, keepdims=True, initial=-np.inf)


def pad_keys(x, tile):
    """Zero-fill (heads, keys, d_h) to a whole number of tiles."""
    return np.pad(x, ((0, 0), (0, -x.shape[1] % tile), (0, 0)))


class Correct:
    """The block in overridable steps. Arrays have the accumulator's type; `store` rounds to the mode's."""

    kind = None
    modes = MODES  # where the bug can exceed the type's own rounding
    is_formula = False  # a wrong formula that shows on tiny shapes

    def __init__(self, mode):
        self.mode = mode
        self.dtype = STORAGE[mode]
        self.acc = np.float64 if mode in DOUBLE else np.float32
        self.cache = {}

    def __call__(self, latents, feats, Wq, Wk, Wv, Wo, num_heads):
        with np.errstate(all="ignore"):
            arrays = [np.array(x, dtype=self.acc) for x in (latents, feats, Wq, Wk, Wv, Wo)]
            self.d, self.h = arrays[0].shape[1], int(num_heads)
            self.dh = self.d // self.h
            return self.decimals(self.forward(*arrays))

    def forward(self, latents, feats, Wq, Wk, Wv, Wo):
        Wq, Wk, Wv, Wo = self.weights(Wq, Wk, Wv, Wo)
        q = self.queries(latents, Wq)
        k, v = self.keys_values(self.context(latents, feats), Wk, Wv)
        heads = self.attend(self.split(q), self.split(k), self.split(v))
        return self.output(self.merge(heads), Wo, latents)

    def store(self, x):
        return through(x, self.dtype)

    def decimals(self, x):
        return np.round(x, 4) if self.mode == "statement" else x

    def dot(self, a, b):
        return a @ b

    def project(self, x, w):
        return self.store(self.dot(x, w))

    def weights(self, Wq, Wk, Wv, Wo):
        return Wq, Wk, Wv, Wo

    def context(self, latents, feats):
        return np.concatenate([feats, latents])

    def queries(self, latents, Wq):
        return self.project(latents, Wq)

    def keys_values(self, context, Wk, Wv):
        return self.project(context, Wk), self.project(context, Wv)

    def split(self, x):
        return x.reshape(len(x), self.h, self.dh).swapaxes(0, 1)

    def merge(self, heads):
        return heads.swapaxes(0, 1).reshape(-1, self.d)

    def scale(self):
        return 1 / math.sqrt(self.dh)

    def scores(self, q, k):
        return self.store(self.dot(q, k.swapaxes(1, 2)) * self.scale())

    def shift(self, s):
        return row_max(s)

    def exp(self, x):
        return np.exp(x)

    def total(self, e):
        return e.sum(-1, keepdims=True)

    def softmax(self, s):
        e = self.exp(s - self.shift(s))
        return self.store(e / self.total(e))

    def mix(self, p, v):
        return self.store(self.dot(p, v))

    def attend(self, q, k, v):
        return self.mix(self.softmax(self.scores(q, k)), v)

    def output(self, merged, Wo, latents):
        return self.store(self.project(merged, Wo) + latents)


class Online(Correct):
    """Tiled softmax with a running maximum, also with no bug."""

    tile = 32
    lowest = -np.inf

    def attend(self, q, k, v):
        top = np.full((*q.shape[:2], 1), self.lowest, self.acc)
        total, out = np.zeros_like(top), np.zeros_like(q)
        for at in range(0, k.shape[1], self.tile):
            s = self.scores(q, k[:, at : at + self.tile])
            new_top = np.maximum(top, row_max(s))
            e = np.exp(s - new_top)
            total, out = self.rescale(total, out, np.exp(top - new_top))
            total = total + self.total(e)
            out = out + self.store(e) @ v[:, at : at + self.tile]
            top = new_top
        return self.store(out / total)

    def rescale(self, total, out, factor):
        return total * factor, out * factor


class Masked(Correct):
    """Hides key j from query i, of m queries and n keys, where `hidden` says so."""

    def hidden(self, i, j, m, n):
        return False

    def scores(self, q, k):
        m, n = q.shape[1], k.shape[1]
        return np.where(self.hidden(*np.ogrid[:m, :n], m, n), -np.inf, super().scores(q, k))


def bug(kind, modes=MODES, formula=False):
    """Label a class and list it under its name in kebab case."""

    def register(cls):
        cls.kind, cls.modes, cls.is_formula = kind, modes, formula
        WRONG[re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()] = cls
        return cls

    return register


# Scale


@bug("scale", formula=True)
class ScaleModelWidth(Correct):
    def scale(self):
        return 1 / math.sqrt(self.d)


@bug("scale", formula=True)
class ScaleMissing(Correct):
    def scale(self):
        return 1.0


@bug("scale", formula=True)
class ScaleWithoutRoot(Correct):
    def scale(self):
        return 1 / self.dh


@bug("scale", formula=True)
class ScaleInverted(Correct):
    def scale(self):
        return math.sqrt(self.dh)


@bug("scale", formula=True)
class ScaleWidthPlusOne(Correct):
    def scale(self):
        return 1 / math.sqrt(self.dh + 1)


@bug("scale", formula=True)
class ScaleHardCoded(Correct):
    def scale(self):
        return 0.125  # right for heads of width 64


@bug("scale", formula=True)
class ScaleIntegerRoot(Correct):
    def scale(self):
        return 1 / math.isqrt(self.dh)


@bug("scale", formula=True)
class ScalePaddedWidth(Correct):
    def scale(self):
        return 1 / math.sqrt(1 << (self.dh - 1).bit_length())  # next power of two


@bug("scale", formula=True)
class BaseTwoUncorrected(Correct):
    def exp(self, x):
        return np.exp2(x)  # log2(e) never folded into the scale


# Tiles and padding


@bug("tile-dropped")
class LastKeyTileDropped(Masked):
    def hidden(self, i, j, m, n):
        return j >= max(n // 64, 1) * 64


@bug("tile-dropped")
class LastQueryTileDropped(Correct):
    def attend(self, q, k, v):
        out = super().attend(q, k, v)
        out[:, max(q.shape[1] // 16, 1) * 16 :] = 0
        return out


@bug("tile-dropped")
class TileEdgeKeySkipped(Masked):
    def hidden(self, i, j, m, n):
        return j % 128 == 127  # an inclusive end used as an exclusive one


@bug("tile-dropped")
class SplitRemainderDropped(Masked):
    def hidden(self, i, j, m, n):
        return j >= (n // 4 * 4 if n > 256 else n)  # long rows go four ways, n // 4 keys each


@bug("padding-attended", formula=True)
class ZeroPaddingAttended(Correct):
    def attend(self, q, k, v):
        return super().attend(q, pad_keys(k, 16), pad_keys(v, 16))


@bug("padding-attended")
class PaddingMaskOffByOne(Correct):
    def attend(self, q, k, v):
        n = k.shape[1]
        end = n + 1 if n > 32 else n  # the tiled path tests j <= n
        return super().attend(q, pad_keys(k, 32)[:, :end], pad_keys(v, 32)[:, :end])


@bug("padding-attended")
class LastTileOverlaps(Correct):
    def attend(self, q, k, v):
        n = k.shape[1]
        if n > 64 and n % 64:  # the last load is moved back into bounds and not masked
            rows = np.r_[: n - n % 64, n - 64 : n]
            k, v = k[:, rows], v[:, rows]
        return super().attend(q, k, v)


# Precision


@bug("narrow-type", DOUBLE)
class SinglePrecisionThroughout(Correct):
    def __init__(self, mode):
        super().__init__(mode)
        self.acc = np.float32


@bug("narrow-type", DOUBLE)
class SinglePrecisionSoftmax(Correct):
    def softmax(self, s):
        return super().softmax(s.astype(np.float32)).astype(self.acc)


@bug("narrow-type", (*WIDE, "bfloat16"))  # in bfloat16 it loses range, not digits
class ScoresInHalf(Correct):
    def scores(self, q, k):
        return through(super().scores(q, k), np.float16)


@bug("narrow-type", (*WIDE, "float16"))
class ProbabilitiesInBfloat(Correct):
    def softmax(self, s):
        return through(super().softmax(s), ml_dtypes.bfloat16)


@bug("narrow-type", WIDE)
class TensorFloatProducts(Correct):
    def dot(self, a, b):
        def eleven_bits(x):
            fraction, exponent = np.frexp(x)
            return np.ldexp(np.rint(fraction * 2048) / 2048, exponent)

        return eleven_bits(a) @ eleven_bits(b)


@bug("narrow-type")
class KvInEightBits(Correct):
    def keys_values(self, context, Wk, Wv):
        return [through(x, ml_dtypes.float8_e5m2) for x in super().keys_values(context, Wk, Wv)]


@bug("narrow-type", HALF)
class NarrowValueAccumulator(Correct):
    def mix(self, p, v):
        out = np.zeros((*p.shape[:2], self.dh), self.acc)
        for j in range(v.shape[1]):
            out = self.store(out + p[:, :, j, None] * v[:, None, j])
        return out


@bug("narrow-type", HALF)
class NarrowSoftmaxSum(Correct):
    def total(self, e):
        total = np.zeros_like(e[..., :1])
        for j in range(e.shape[-1]):
            total = self.store(total + e[..., j, None])
        return total


# Softmax range


@bug("softmax-range")
class NoMaximum(Correct):
    def shift(self, s):
        return 0.0


@bug("softmax-range")
class GlobalMaximum(Correct):
    def shift(self, s):
        return s.max()


@bug("softmax-range")
class MaximumPerHead(Correct):
    def shift(self, s):
        return s.max((1, 2), keepdims=True)


@bug("softmax-range")
class MaximumStartsAtZero(Correct):
    def shift(self, s):
        return np.maximum(row_max(s), 0)


@bug("softmax-range")
class MaximumOfFirstTile(Correct):
    def shift(self, s):
        return row_max(s[..., :32])


@bug("softmax-range", (*WIDE, "bfloat16"))  # no float16 score is that low
class FiniteInitialMaximum(Online):
    lowest = -1e5


@bug("softmax-range")
class FinitePaddingMask(Correct):
    def attend(self, q, k, v):
        s = self.scores(q, pad_keys(k, 16))
        s[..., k.shape[1] :] = -1e4
        return self.mix(self.softmax(self.store(s)), pad_keys(v, 16))


@bug("softmax-range")
class ScoresClamped(Correct):
    def softmax(self, s):
        return super().softmax(np.clip(s, -50, 50))


# Hidden shape limits


@bug("shape-limit")
class KeyLimit(Correct):
    def context(self, latents, feats):
        return super().context(latents, feats)[:1024]


@bug("shape-limit")
class KeyIndexWraps(Correct):
    def mix(self, p, v):
        return super().mix(p, v[:, np.arange(v.shape[1]).astype(np.uint8)])


@bug("shape-limit")
class LatentLimit(Correct):
    def attend(self, q, k, v):
        out = super().attend(q, k, v)
        out[:, 64:] = 0  # one block of 64 queries is launched
        return out


@bug("shape-limit")
class HeadLimit(Correct):
    def merge(self, heads):
        heads[16:] = 0
        return super().merge(heads)


@bug("shape-limit")
class HeadWidthLimit(Correct):
    def scores(self, q, k):
        return super().scores(q[..., :64], k[..., :64])


@bug("shape-limit")
class HeadWidthTailIgnored(Correct):
    def scores(self, q, k):
        end = max(self.dh // 8, 1) * 8  # a vector loop with no scalar tail
        return super().scores(q[..., :end], k[..., :end])


# Head split and merge


@bug("heads-interleaved", formula=True)
class HeadsInterleaved(Correct):
    def split(self, x):
        return x.reshape(len(x), self.dh, self.h).transpose(2, 0, 1)

    def merge(self, heads):
        return heads.transpose(1, 2, 0).reshape(-1, self.d)


@bug("heads-interleaved", formula=True)
class MergeInterleaved(Correct):
    def merge(self, heads):
        return np.stack(list(heads), -1).reshape(-1, self.d)


@bug("head-reshape", formula=True)
class SplitWithoutTranspose(Correct):
    def split(self, x):
        return x.reshape(self.h, len(x), self.dh)


@bug("head-reshape", formula=True)
class MergeWithoutTranspose(Correct):
    def merge(self, heads):
        return heads.reshape(-1, self.d)


@bug("head-wiring", formula=True)
class HeadsIgnored(Correct):
    def forward(self, *arrays):
        self.h, self.dh = 1, self.d
        return super().forward(*arrays)


@bug("head-wiring", formula=True)
class KeyHeadOffsetMissing(Correct):
    def scores(self, q, k):
        return super().scores(q, k[:1])


# Weight layout


@bug("weight-transposed", formula=True)
class WeightsTransposed(Correct):
    def project(self, x, w):
        return super().project(x, w.T)


@bug("weight-transposed", formula=True)
class OutputWeightTransposed(Correct):
    def weights(self, Wq, Wk, Wv, Wo):
        return Wq, Wk, Wv, Wo.T


@bug("weights-swapped", formula=True)
class KvSwapped(Correct):
    def weights(self, Wq, Wk, Wv, Wo):
        return Wq, Wv, Wk, Wo


@bug("weights-swapped", formula=True)
class KeysReusedAsValues(Correct):
    def weights(self, Wq, Wk, Wv, Wo):
        return Wq, Wk, Wk, Wo


@bug("weight-layout", formula=True)
class FusedKvReadPerHead(Correct):
    def keys_values(self, context, Wk, Wv):
        kv = self.project(context, np.hstack([Wk, Wv])).reshape(-1, self.h, 2, self.dh)  # packed (2, h, d_h)
        return kv[:, :, 0].reshape(-1, self.d), kv[:, :, 1].reshape(-1, self.d)


# State kept between calls


@bug("state")
class WeightsCachedByShape(Correct):
    def weights(self, *weights):
        return self.cache.setdefault(self.d, weights)


@bug("state")
class QueriesCachedByLatents(Correct):
    def queries(self, latents, Wq):
        return self.cache.setdefault((latents.shape, latents.tobytes()), super().queries(latents, Wq))


@bug("state")
class ScaleCachedByWidth(Correct):
    def scale(self):
        return self.cache.setdefault(self.d, super().scale())


@bug("state")
class AccumulatorNotCleared(Correct):
    def mix(self, p, v):
        out = self.dot(p, v)
        self.cache[out.shape] = out = out + self.cache.get(out.shape, 0)
        return self.store(out)


@bug("state")
class StaleContextRows(Correct):
    def context(self, latents, feats):
        rows = super().context(latents, feats)
        tail = self.cache.get(self.d, rows)[len(rows) :]  # a buffer that never shrinks
        self.cache[self.d] = np.concatenate([rows, tail])
        return self.cache[self.d]


# Wrong keys


@bug("latents-not-in-kv", formula=True)
class LatentsNotInKv(Correct):
    def context(self, latents, feats):
        return feats


@bug("wrong-keys", formula=True)
class FeatsNotInKv(Correct):
    def context(self, latents, feats):
        return latents


@bug("wrong-keys", formula=True)
class LatentsAppendedTwice(Correct):
    def context(self, latents, feats):
        return np.concatenate([feats, latents, latents])


@bug("wrong-keys", formula=True)
class FirstFeatSkipped(Correct):
    def context(self, latents, feats):
        return super().context(latents, feats[1:])  # taken for a class token


@bug("wrong-keys", formula=True)
class OwnKeyMasked(Masked):
    def hidden(self, i, j, m, n):
        return j == n - m + i


@bug("wrong-keys", formula=True)
class ValuesInOtherOrder(Correct):
    def mix(self, p, v):
        return super().mix(p, np.roll(v, p.shape[1], axis=1))  # K of [X; L], V of [L; X]


@bug("wrong-keys")
class SlidingWindowLeftOn(Masked):
    def hidden(self, i, j, m, n):
        return j < n - m + i - 512


@bug("causal-mask", formula=True)
class CausalTopLeft(Masked):
    def hidden(self, i, j, m, n):
        return j > i


@bug("causal-mask", formula=True)
class CausalBottomRight(Masked):
    def hidden(self, i, j, m, n):
        return j > n - m + i


# Residual and output


@bug("residual-missing", formula=True)
class ResidualMissing(Correct):
    def output(self, merged, Wo, latents):
        return self.project(merged, Wo)


@bug("output-wiring", formula=True)
class ResidualBeforeProjection(Correct):
    def output(self, merged, Wo, latents):
        return self.project(self.store(merged + latents), Wo)


@bug("output-wiring", formula=True)
class ResidualAddedPerHead(Correct):
    def output(self, merged, Wo, latents):
        return super().output(merged, Wo, self.h * latents)


@bug("output-wiring", formula=True)
class ResidualFromQueries(Correct):
    def queries(self, latents, Wq):
        self.q = super().queries(latents, Wq)
        return self.q

    def output(self, merged, Wo, latents):
        return super().output(merged, Wo, self.q)


@bug("output-wiring", formula=True)
class OutputProjectionMissing(Correct):
    def output(self, merged, Wo, latents):
        return self.store(merged + latents)


# Softmax axis and online softmax


@bug("softmax-axis", formula=True)
class SoftmaxOverQueries(Correct):
    def softmax(self, s):
        return super().softmax(s.swapaxes(1, 2)).swapaxes(1, 2)


@bug("softmax-axis", formula=True)
class SoftmaxOverHeads(Correct):
    def softmax(self, s):
        return super().softmax(s.swapaxes(0, 2)).swapaxes(0, 2)


@bug("online-rescale")
class OnlineNoRescale(Online):
    def rescale(self, total, out, factor):
        return total, out


@bug("online-rescale")
class OnlineOutputNotRescaled(Online):
    tile = 64

    def rescale(self, total, out, factor):
        return total * factor, out


@bug("online-rescale")
class OnlineSumNotRescaled(Online):
    tile = 128

    def rescale(self, total, out, factor):
        return total, out * factor


# The statement's four decimals


@bug("truncation", ("statement",))
class Truncates(Correct):
    def decimals(self, x):
        return np.trunc(x * 1e4) / 1e4 if self.mode == "statement" else x


@bug("early-rounding", ("statement",))
class RoundsProbabilities(Correct):
    def softmax(self, s):
        return self.decimals(super().softmax(s))


@bug("early-rounding", ("statement",))
class RoundsEveryProjection(Correct):
    def project(self, x, w):
        return self.decimals(super().project(x, w))


# Leftovers from other models, and shortcuts


@bug("split-merge")
class SplitsAveraged(Correct):
    def attend(self, q, k, v):
        attend, n = super().attend, k.shape[1]
        parts = [attend(q, k[:, at : at + 256], v[:, at : at + 256]) for at in range(0, n, 256)]
        return self.store(np.mean(parts, 0))  # not weighted by each split's sum


@bug("normalisation", formula=True)
class SoftmaxTwice(Correct):
    def softmax(self, s):
        return super().softmax(super().softmax(s))


@bug("normalisation", WIDE)
class EpsilonInDenominator(Correct):
    def total(self, e):
        return super().total(e) + 1e-5


@bug("extra-step", formula=True)
class FeatsLayerNormed(Correct):
    def context(self, latents, feats):
        normed = (feats - feats.mean(1, keepdims=True)) / np.sqrt(feats.var(1, keepdims=True) + 1e-5)
        return super().context(latents, self.store(normed))


@bug("extra-step")
class ScoresSoftCapped(Correct):
    def scores(self, q, k):
        return self.store(30 * np.tanh(super().scores(q, k) / 30))


@bug("extra-step", formula=True)
class DropoutLeftOn(Correct):
    def softmax(self, s):
        rng = self.cache.setdefault("rng", np.random.default_rng(0))
        return self.store(super().softmax(s) * (rng.random(s.shape) >= 0.1) / 0.9)


@bug("value-dependent")
class ZeroFeatsTakenForPadding(Correct):
    def context(self, latents, feats):
        return super().context(latents, feats[feats.any(1)])


@bug("value-dependent")
class DuplicateFeatsMerged(Correct):
    def context(self, latents, feats):
        return super().context(latents, np.unique(feats, axis=0))


@bug("approximation")
class SmallWeightsSkipped(Correct):
    def mix(self, p, v):
        return super().mix(np.where(p < 1e-3, 0, p), v)


@bug("approximation", WIDE)
class PolynomialExp(Correct):
    def exp(self, x):
        t = np.maximum(x * math.log2(math.e), -1100)
        f = t - np.floor(t)
        return np.exp2(np.floor(t)) * (1 + f * (0.6951 + f * (0.2276 + f * 0.0771)))  # good to 1e-4
