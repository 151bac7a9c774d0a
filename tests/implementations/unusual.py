"""Correct kernels with unusual but legitimate arithmetic. The labels are model-labelled.

`UNUSUAL[name](mode)` is a fresh callable, and `modes` are the types it applies to. Intermediates and the
partial sums of a split product may be stored in the mode's type; running sums are float32 or wider.
"""

import math
import re

import numpy as np

from wrong import Correct, Online, row_max

FLOATS = ("float64", "float32", "float16", "bfloat16")
UNUSUAL = {}


def unusual(cls):
    UNUSUAL[re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()] = cls
    return cls


def tiles(size, tile):
    return [slice(at, at + tile) for at in range(0, size, tile)]


def tf32(x):
    """Round float32 to 11 significant bits, ties away from zero."""
    return ((x.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


class Unusual(Correct):
    modes = FLOATS


@unusual
class TruncatingAccumulators(Unusual):
    """Every product adds exact groups of 16 terms to a float32 accumulator that truncates toward zero."""

    modes = FLOATS[1:]

    def dot(self, a, b):
        a, b = a.astype(np.float64), b.astype(np.float64)
        out = np.zeros((*a.shape[:-1], b.shape[-1]))
        for rows in tiles(a.shape[-2], max(16, 2**16 // out[..., 0, :].size)):
            acc = out[..., rows, :]
            bits = acc.view(np.int64)
            for group in tiles(a.shape[-1], 16):
                acc += a[..., rows, group] @ b[..., group, :]
                bits &= -(2**29)  # keeps float32's 24 bits
        return out.astype(np.float32)


@unusual
class ThreePassTf32(Unusual):
    """Every product is three TF32 products of high and low parts."""

    modes = ("float32",)

    def dot(self, a, b):
        a_high, b_high = tf32(a), tf32(b)
        return tf32(a - a_high) @ b_high + a_high @ tf32(b - b_high) + a_high @ b_high


@unusual
class SplitGemmsStorePartials(Unusual):
    """Every product is split up to eight ways in depth, and the partial sums are stored before adding."""

    def dot(self, a, b):
        parts = tiles(a.shape[-1], max(8, math.ceil(a.shape[-1] / 8)))
        return sum(self.store(a[..., part] @ b[..., part, :]) for part in parts)

    def scores(self, q, k):
        return self.store(self.dot(q * self.scale(), k.swapaxes(1, 2)))


@unusual
class FlashDecodingStoresPartials(Unusual):
    """Up to 32 key splits store normalised outputs, which are merged by their maxima and sums."""

    def attend(self, q, k, v):
        parts = []
        for keys in tiles(k.shape[1], max(24, math.ceil(k.shape[1] / 32))):
            s = self.scores(q, k[:, keys])
            e = self.store(np.exp(s - row_max(s)))
            parts.append((row_max(s), self.total(e), self.store(e @ v[:, keys] / self.total(e))))
        top, total, out = map(np.stack, zip(*parts, strict=True))
        weight = total * np.exp(top - top.max(0))
        return self.store((weight / weight.sum(0) * out).sum(0))


@unusual
class ReversedStridedKeys(Unusual, Online):
    """Online softmax that walks the keys backwards in seven interleaved lanes."""

    tile = 48

    def attend(self, q, k, v):
        order = np.argsort(np.arange(k.shape[1]) % 7, kind="stable")[::-1]
        return super().attend(q, k[:, order], v[:, order])


@unusual
class LazyRescaling(Unusual):
    """The reference maximum moves only when a score exceeds it by ln 256, so weights reach 256."""

    def attend(self, q, k, v):
        top = np.full((*q.shape[:2], 1), -np.inf, self.acc)
        total, out = np.zeros_like(top), np.zeros_like(q)
        for keys in tiles(k.shape[1], 64):
            s = q @ k[:, keys].swapaxes(1, 2) * self.scale()
            new_top = np.where(row_max(s) - top > math.log(256), row_max(s), top)
            e, factor = np.exp(s - new_top), np.exp(top - new_top)
            total, out = total * factor + self.total(e), out * factor + self.store(e) @ v[:, keys]
            top = new_top
        return self.store(out / total)


@unusual
class BaseTwoFoldedIntoQueries(Unusual):
    """The scale and log2(e) go into the stored queries; the softmax uses exp2 and a reciprocal."""

    def queries(self, latents, Wq):
        return self.store(latents @ Wq * (math.log2(math.e) / math.sqrt(self.dh)))

    def scale(self):
        return 1.0

    def softmax(self, s):
        e = self.store(np.exp2(s - row_max(s)))
        return self.store(e * (1 / self.total(e)))


@unusual
class TwoPassLogSumExp(Unusual):
    """Probabilities are exp(s - max - log sum) with no division; the maximum stays apart from the log."""

    def softmax(self, s):
        shifted = s - row_max(s)
        return self.store(np.exp(shifted - np.log(self.total(np.exp(shifted)))))


@unusual
class HeadsAddToResidual(Unusual):
    """The output sum starts from the residual and takes each head's stored projection, last head first."""

    def output(self, merged, Wo, latents):
        heads = reversed(tiles(self.d, self.dh))
        return self.store(sum((self.project(merged[:, head], Wo[head]) for head in heads), latents))


@unusual
class AbsorbedWeights(Unusual):
    """No keys or values: queries absorb Wk, and the mixed context meets each head's product of Wv and Wo."""

    def forward(self, latents, feats, Wq, Wk, Wv, Wo):
        if self.h > 34:  # the cost grows with the number of heads
            return super().forward(latents, feats, Wq, Wk, Wv, Wo)
        q, context, out = self.queries(latents, Wq), self.context(latents, feats), 0
        for head in tiles(self.d, self.dh):
            # Absorbed products stay in the accumulator's type: they can leave float16's range.
            s = self.store(q[:, head] @ Wk[:, head].T @ context.T * self.scale())
            out = out + self.project(self.softmax(s), context) @ (Wv[:, head] @ Wo[head])
        return self.store(out + latents)


@unusual
class KahanSums(Unusual):
    """Products and softmax sums add blocks of 64 with compensation; only the output is rounded."""

    def dot(self, a, b):
        total = lost = 0
        for block in tiles(a.shape[-1], 64):
            term = a[..., block] @ b[..., block, :] - lost
            new_total = total + term
            total, lost = new_total, (new_total - total) - term
        return total

    def total(self, e):
        return self.dot(e, np.ones((e.shape[-1], 1), self.acc))

    def store(self, x):
        return x

    def output(self, merged, Wo, latents):
        return super().store(super().output(merged, Wo, latents))


@unusual
class PairwiseSoftmaxTree(Unusual):
    """Softmax states of 16-key leaves merge pairwise, with a rescale at every level of the tree."""

    def attend(self, q, k, v):
        _, total, out = self.state(q, k, v)
        return self.store(out / total)

    def state(self, q, k, v):
        if k.shape[1] <= 16:
            s = self.scores(q, k)
            e = self.store(np.exp(self.store(s - row_max(s))))
            return row_max(s), self.total(e), e @ v
        halves = tiles(k.shape[1], 16 * math.ceil(k.shape[1] / 32))
        left, right = (self.state(q, k[:, half], v[:, half]) for half in halves)
        top = np.maximum(left[0], right[0])
        a, b = np.exp(left[0] - top), np.exp(right[0] - top)
        return top, a * left[1] + b * right[1], a * left[2] + b * right[2]


@unusual
class CentredKeys(Unusual):
    """The keys' mean is taken off before the scores, which stay in the accumulator."""

    def scores(self, q, k):
        return self.dot(q, (k - k.mean(1, keepdims=True)).swapaxes(1, 2)) * self.scale()
