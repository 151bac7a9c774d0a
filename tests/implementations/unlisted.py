"""A correct resampler block and 30 variants with one bug each. The labels are model-labelled."""

from dataclasses import dataclass
from functools import reduce

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Options:
    """The head count and the keyword options of one call."""

    num_heads: int
    mask: np.ndarray | None = None
    bq: np.ndarray | None = None
    bk: np.ndarray | None = None
    bv: np.ndarray | None = None
    bo: np.ndarray | None = None
    latents_norm_weight: np.ndarray | None = None
    latents_norm_bias: np.ndarray | None = None
    feats_norm_weight: np.ndarray | None = None
    feats_norm_bias: np.ndarray | None = None
    q_norm_weight: np.ndarray | None = None
    q_norm_bias: np.ndarray | None = None
    k_norm_weight: np.ndarray | None = None
    k_norm_bias: np.ndarray | None = None
    latents_pos: np.ndarray | None = None
    feats_pos: np.ndarray | None = None
    norm: str = "layer"
    eps: float = 1e-5
    scale: float | None = None
    residual: bool = True
    latents_in_keys: bool = True


def tiles(length, size):
    """Slices of at most `size` that cover range(length)."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def finite_or_zero(x):
    return np.where(np.isfinite(x), x, 0)


class Correct:
    """The block with every option.

    Rows are (batch, rows, width) and heads are (batch, heads, rows, head width). Correct() takes its type
    from the latents; bfloat16 arrives as float32, so it has to be named: Correct("bfloat16").
    """

    dtype = None
    block = None
    stage = None
    also = None

    def __init__(self, dtype=None):
        self.dtype = dtype or self.dtype

    def __call__(self, latents, feats, Wq, Wk, Wv, Wo, num_heads, **options):
        if self.dtype is None:
            typed = type(self)(np.asarray(latents).dtype.name)
            return typed(latents, feats, Wq, Wk, Wv, Wo, num_heads, **options)
        given = {key: self.load_option(key, value) for key, value in options.items() if value is not None}
        latents, feats, Wq, Wk, Wv, Wo = map(self.load, (latents, feats, Wq, Wk, Wv, Wo))
        batched = feats.ndim == 3
        if not batched:
            feats = feats[None]
        latents = np.broadcast_to(latents, (len(feats), *latents.shape[-2:]))
        with np.errstate(all="ignore"):
            out = self.forward(latents, feats, Wq, Wk, Wv, Wo, Options(int(num_heads), **given))
            out = out.astype("float32" if self.dtype == "bfloat16" else self.dtype)
        return out if batched else out[0]

    def forward(self, latents, feats, Wq, Wk, Wv, Wo, o):
        width = Wq.shape[1] // o.num_heads
        x = self.norm_input(latents, o.latents_norm_weight, o.latents_norm_bias, o)
        c = self.norm_input(feats, o.feats_norm_weight, o.feats_norm_bias, o)
        q = self.project_q(self.add(x, o.latents_pos), Wq, o)
        k = self.project_k(self.key_rows(c, x, o), Wk, o)
        v = self.project_v(self.value_rows(c, x, o), Wv, o)
        q, k, v = (self.split_heads(rows, width) for rows in (q, k, v))
        q, k = self.norm_q(q, o), self.norm_k(k, o)
        k, v = self.expand_k(k, o), self.expand_v(v, o)
        scores = self.hide(self.scores(q, k, o), feats.shape[1], o)
        heads = self.store(self.attend(scores, v))
        out = self.project_out(self.merge_heads(heads), Wo, o)
        return self.add(out, self.skip(latents, x, width, o)) if o.residual else out

    # Types

    def load(self, x):
        return np.asarray(x, np.float64 if self.dtype == "float64" else np.float32)

    def load_option(self, key, value):
        if key == "mask":
            return np.asarray(value, bool)
        if key in ("eps", "scale"):
            return float(value)
        return self.load(value) if np.ndim(value) else value

    def store(self, x):
        """Round to the storage type, and keep the result in the type that sums use."""
        return self.load(x.astype(ml_dtypes.bfloat16 if self.dtype == "bfloat16" else self.dtype, copy=False))

    def add(self, x, term):
        return x if term is None else self.store(x + term)

    def linear(self, rows, weight, bias):
        out = rows @ weight
        return self.store(out if bias is None else out + bias)

    # Norms

    def centre(self, x, o):
        return x if o.norm == "rms" else x - x.mean(-1, keepdims=True)

    def standardise(self, x, o):
        x = self.centre(x, o)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + o.eps)

    def affine(self, x, weight, bias):
        return self.store(x * weight if bias is None else x * weight + bias)

    def norm_input(self, x, weight, bias, o):
        return x if weight is None else self.affine(self.standardise(x, o), weight, bias)

    def norm_heads(self, x, weight, bias, o):
        return x if weight is None else self.affine(self.standardise(x, o), weight, bias)

    def norm_q(self, q, o):
        return self.norm_heads(q, o.q_norm_weight, o.q_norm_bias, o)

    def norm_k(self, k, o):
        return self.norm_heads(k, o.k_norm_weight, o.k_norm_bias, o)

    # Projections

    def join(self, c, x, o):
        return np.concatenate([c, x], axis=1) if o.latents_in_keys else c

    def key_rows(self, c, x, o):
        return self.join(self.add(c, o.feats_pos), self.add(x, o.latents_pos), o)

    def value_rows(self, c, x, o):
        return self.join(c, x, o)

    def project_q(self, rows, Wq, o):
        return self.linear(rows, Wq, o.bq)

    def project_k(self, rows, Wk, o):
        return self.linear(rows, Wk, o.bk)

    def project_v(self, rows, Wv, o):
        return self.linear(rows, Wv, o.bv)

    def project_out(self, rows, Wo, o):
        return self.linear(rows, Wo, o.bo)

    def skip(self, latents, normed, width, o):
        """What the residual adds."""
        return latents

    # Heads

    def split_heads(self, rows, width):
        return rows.reshape(*rows.shape[:2], rows.shape[2] // width, width).swapaxes(1, 2)

    def merge_heads(self, heads):
        batch, count, rows, width = heads.shape
        return heads.swapaxes(1, 2).reshape(batch, rows, count * width)

    def expand_k(self, k, o):
        return np.repeat(k, o.num_heads // k.shape[1], axis=1)

    def expand_v(self, v, o):
        return np.repeat(v, o.num_heads // v.shape[1], axis=1)

    # Attention

    def scale(self, width, o):
        return width**-0.5 if o.scale is None else o.scale

    def scores(self, q, k, o):
        return (q @ k.swapaxes(-1, -2)) * self.scale(q.shape[-1], o)

    def read_mask(self, mask):
        """The visible feats, as (batch or 1, n_feats)."""
        return mask

    def hide(self, scores, n_feats, o):
        if o.mask is None:
            return scores
        visible = self.read_mask(np.atleast_2d(o.mask))
        visible = np.pad(visible, ((0, 0), (0, scores.shape[-1] - n_feats)), constant_values=True)
        return np.where(visible[:, None, None, :], scores, -np.inf)

    def shift(self, scores):
        return finite_or_zero(scores.max(-1, keepdims=True, initial=-np.inf))

    def weights(self, shifted):
        return self.store(np.exp(shifted))

    def normalise(self, weighted, total):
        return weighted / np.where(total == 0, 1, total)

    def partial(self, scores, v):
        """Attention over these keys alone, and the log of its sum of exponentials."""
        shift = self.shift(scores)
        weights = self.weights(scores - shift)
        total = weights.sum(-1, keepdims=True)
        return self.normalise(weights @ v, total), shift + np.log(total)

    def partials(self, scores, v, size):
        return [self.partial(scores[..., keys], v[:, :, keys]) for keys in tiles(v.shape[2], size)]

    def attend(self, scores, v):
        return self.partial(scores, v)[0]


class EpsOutsideRoot(Correct):
    """The input norms divide by the standard deviation plus eps, not by the root of variance plus eps."""

    dtype = "float64"
    block = "layer-norm,bias"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is None:
            return x
        x = self.centre(x, o)
        return self.affine(x / (np.sqrt((x * x).mean(-1, keepdims=True)) + o.eps), weight, bias)


class UnitOffsetNormWeight(Correct):
    """The input norms multiply by 1 + weight, as for a checkpoint that stores zero-centred weights."""

    dtype = "bfloat16"
    block = "rms-norm,grouped-heads,mask"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        return super().norm_input(x, None if weight is None else 1 + weight, bias, o)


class QueryTileReloaded(Correct):
    """The Q projection omits the row tile's offset, so latents past 64 get the first tile's queries."""

    dtype = "float16"
    block = None
    stage = "q/k projection"
    also = None

    def project_q(self, rows, Wq, o):
        return super().project_q(rows[:, np.arange(rows.shape[1]) % 64], Wq, o)


class Int8KeyWeight(Correct):
    """An export pass leaves Wk quantised to int8 with one scale for the whole tensor."""

    dtype = "float32"
    block = None
    stage = "q/k projection"
    also = None

    def project_k(self, rows, Wk, o):
        step = np.abs(Wk).max() / 127
        return super().project_k(rows, np.round(Wk / step) * step if step else Wk, o)


class LatentKeysFromQueryWeight(Correct):
    """Subexpression elimination merges the two projections of the latents, so their keys come from Wq."""

    dtype = "float32"
    block = None
    stage = "q/k projection"
    also = None

    def project_q(self, rows, Wq, o):
        self.projected = super().project_q(rows, Wq, o)
        return self.projected

    def project_k(self, rows, Wk, o):
        k = super().project_k(rows, Wk, o)
        if o.latents_in_keys:
            k[:, k.shape[1] - self.projected.shape[1] :] = self.projected[..., : k.shape[2]]
        return k


class ScaleBeforeQueryNorm(Correct):
    """The scale is folded into Q ahead of the Q norm, which cancels it."""

    dtype = "float32"
    block = "qk-norm,scale"
    stage = "q/k norm"
    also = "scores"

    def norm_q(self, q, o):
        return super().norm_q(self.store(q * self.scale(q.shape[-1], o)), o)

    def scores(self, q, k, o):
        return q @ k.swapaxes(-1, -2)


class HeadNormOverAllHeads(Correct):
    """The Q and K norms take their statistics over the whole row, not over each head."""

    dtype = "float16"
    block = "qk-norm,layer-norm"
    stage = "q/k norm"
    also = None

    def norm_heads(self, x, weight, bias, o):
        if weight is None:
            return x
        rows = self.standardise(self.merge_heads(x), o)
        return self.affine(self.split_heads(rows, x.shape[-1]), weight, bias)


class LeftoverAlibi(Correct):
    """A decoder kernel's ALiBi slopes stay on, and lower each score by its distance from the diagonal."""

    dtype = "bfloat16"
    block = None
    stage = "scores"
    also = None

    def scores(self, q, k, o):
        n_queries, n_keys = q.shape[2], k.shape[2]
        slopes = np.exp2(-8 * np.arange(1, o.num_heads + 1) / o.num_heads)
        distance = np.abs(np.arange(n_keys - n_queries, n_keys)[:, None] - np.arange(n_keys))
        return super().scores(q, k, o) - self.load(slopes)[:, None, None] * self.load(distance)


class MaxOfFirstBlock(Correct):
    """The row maximum covers only the first 256 keys, so much larger later weights saturate in float16."""

    dtype = "float16"
    block = None
    stage = "softmax"
    also = None

    def shift(self, scores):
        return super().shift(scores[..., :256])

    def weights(self, shifted):
        return self.store(np.minimum(np.exp(shifted), 65504))


class SoftmaxPerSegment(Correct):
    """Feats and latents each get a softmax of their own, and the two results are averaged."""

    dtype = "float64"
    block = None
    stage = "softmax"
    also = None

    def hide(self, scores, n_feats, o):
        self.n_feats = n_feats
        return super().hide(scores, n_feats, o)

    def attend(self, scores, v):
        segments = [keys for keys in np.split(np.arange(v.shape[2]), [self.n_feats]) if len(keys)]
        return sum(self.partial(scores[..., keys], v[:, :, keys])[0] for keys in segments) / len(segments)


class MaxStartsAtZero(Correct):
    """The row maximum starts at 0, so the denominator's 1e-9 floor shrinks rows of very negative scores."""

    dtype = "float32"
    block = None
    stage = "softmax"
    also = None

    def shift(self, scores):
        return scores.max(-1, keepdims=True, initial=0)

    def normalise(self, weighted, total):
        return weighted / np.maximum(total, 1e-9)


class ChunksOverlap(Correct):
    """Chunks of 384 keys have an inclusive end, so the first key of each later chunk is attended twice."""

    dtype = "float32"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        index = np.arange(v.shape[2])
        keys = np.concatenate([index[chunk.start : chunk.stop + 1] for chunk in tiles(len(index), 384)])
        return super().attend(scores[..., keys], v[:, :, keys])


class OwnKeyExcluded(Correct):
    """Each latent skips its own key, as in a graph kernel without self-loops."""

    dtype = "float64"
    block = None
    stage = "keys attended"
    also = None

    def hide(self, scores, n_feats, o):
        own = np.eye(*scores.shape[-2:], k=n_feats, dtype=bool)
        return np.where(own, -np.inf, super().hide(scores, n_feats, o))


class AlignmentPaddingAttended(Correct):
    """K and V are padded with zeros to a multiple of 8 rows, and the padding is attended."""

    dtype = "float16"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        none, tail = (0, 0), (0, -v.shape[2] % 8)
        return super().attend(np.pad(scores, (none, none, none, tail)), np.pad(v, (none, none, tail, none)))


class TileSkippedByFirstKey(Correct):
    """Each tile of 128 feats after the first is skipped as fully masked if its first feat is hidden."""

    dtype = "float32"
    block = "mask,batch"
    stage = "mask"
    also = "keys attended"

    def read_mask(self, mask):
        first = np.arange(mask.shape[1]) // 128 * 128
        return mask & (mask[:, first] | (first == 0))


class MaskAsLength(Correct):
    """The mask is reduced to a count of visible feats, which are then assumed to come first."""

    dtype = "bfloat16"
    block = "mask,feats-only"
    stage = "mask"
    also = None

    def read_mask(self, mask):
        return np.arange(mask.shape[1]) < mask.sum(-1, keepdims=True)


class StaleLastValuePage(Correct):
    """V is cached in pages of 256 rows, and a partly filled last page is read from the page before it."""

    dtype = "float32"
    block = None
    stage = "values"
    also = None

    def attend(self, scores, v):
        rows = np.arange(v.shape[2])
        if len(rows) > 256:
            rows[len(rows) // 256 * 256 :] -= 256
        return super().attend(scores, v[:, :, rows])


class Fp8Values(Correct):
    """V passes through a cache that stores it as unscaled 8-bit floats (e4m3)."""

    dtype = "float16"
    block = None
    stage = "values"
    also = None

    def project_v(self, rows, Wv, o):
        v = np.clip(super().project_v(rows, Wv, o), -448, 448)
        return self.load(v.astype(ml_dtypes.float8_e4m3fn))


class HeadsGatheredByRank(Correct):
    """Heads are dealt to 8 ranks in turn but gathered rank by rank, which reorders more than 8 heads."""

    dtype = "bfloat16"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        order = np.argsort(np.arange(heads.shape[1]) % 8, kind="stable")
        return super().merge_heads(heads[:, order])


class SquareTransposeElided(Correct):
    """The transpose that merges heads is dropped if it keeps the shape: with as many latents as heads."""

    dtype = "float32"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        if heads.shape[1] == heads.shape[2]:
            heads = heads.swapaxes(1, 2)
        return super().merge_heads(heads)


class LastOutputTileUnwritten(Correct):
    """The output projection rounds its count of 96-column tiles down, so a ragged later tile stays zero."""

    dtype = "float32"
    block = None
    stage = "output projection"
    also = None

    def project_out(self, rows, Wo, o):
        out = super().project_out(rows, Wo, o)
        out[..., max(1, out.shape[-1] // 96) * 96 :] = 0
        return out


class ResidualOfScaledLatents(Correct):
    """The scale is applied to the latents in place on the way to Q, so the residual adds scaled latents."""

    dtype = "float32"
    block = None
    stage = "residual"
    also = None

    def skip(self, latents, normed, width, o):
        return self.store(latents * self.scale(width, o))


class ResidualOfNormedLatents(Correct):
    """The residual adds the latents after their norm, not as given."""

    dtype = "float32"
    block = "layer-norm,positions"
    stage = "residual"
    also = "input norm"

    def skip(self, latents, normed, width, o):
        return normed


class KeyBiasOnFeatsOnly(Correct):
    """The latents' keys are projected by a separate call that is not given bk."""

    dtype = "float32"
    block = "bias,mask"
    stage = "bias"
    also = "q/k projection"

    def key_rows(self, c, x, o):
        self.n_feats = c.shape[1]
        return super().key_rows(c, x, o)

    def project_k(self, rows, Wk, o):
        c, x = np.split(rows, [self.n_feats], axis=1)
        return self.join(self.linear(c, Wk, o.bk), self.linear(x, Wk, None), o)


class LatentPositionsInValues(Correct):
    """The latents' values are projected from the rows that already hold latents_pos."""

    dtype = "float64"
    block = "positions,bias"
    stage = "positions"
    also = "values"

    def value_rows(self, c, x, o):
        return super().value_rows(c, self.add(x, o.latents_pos), o)


class ValueGroupsTiled(Correct):
    """Grouped V heads are tiled, so head i reads value head i modulo the key heads, while K is right."""

    dtype = "bfloat16"
    block = "grouped-heads,no-residual"
    stage = "groups"
    also = "values"

    def expand_v(self, v, o):
        return np.tile(v, (1, o.num_heads // v.shape[1], 1, 1))


class LatentKeysOfFirstItem(Correct):
    """The latents' keys are computed for the first item of the batch and reused for every item."""

    dtype = "float32"
    block = "batch,rms-norm"
    stage = "batch"
    also = "q/k projection"

    def key_rows(self, c, x, o):
        return super().key_rows(c, np.broadcast_to(x[:1], x.shape), o)


class AccumulatorNotCleared(Correct):
    """The accumulator is not cleared between tiles of 32 latents, so each starts from the last result."""

    dtype = "float32"
    block = None
    stage = "accumulation"
    also = None

    def attend(self, scores, v):
        weights = self.weights(scores - self.shift(scores))
        total = weights.sum(-1, keepdims=True)
        weighted = weights @ v
        accumulator = np.zeros_like(weighted[:, :, :32])
        out = np.empty_like(weighted)
        for rows in tiles(weighted.shape[2], 32):
            accumulator = accumulator[:, :, : rows.stop - rows.start] + weighted[:, :, rows]
            accumulator = self.normalise(accumulator, total[:, :, rows])
            out[:, :, rows] = accumulator
        return out


class RingMergeOutOfOrder(Correct):
    """Merging blocks of 512 keys updates the running log-sum first, which underweights each new block."""

    dtype = "float64"
    block = None
    stage = "accumulation"
    also = None

    def attend(self, scores, v):
        return reduce(self.merge, self.partials(scores, v, 512))[0]

    def merge(self, running, new):
        (out, log_sum), (new_out, new_log_sum) = running, new
        log_sum = np.logaddexp(log_sum, new_log_sum)
        share = finite_or_zero(1 / (1 + np.exp(log_sum - new_log_sum)))
        return out + share * (new_out - out), log_sum


class SplitsMergedInBaseTwo(Correct):
    """Splits of 128 keys save natural log-sums, but the step that combines them uses exp2."""

    dtype = "float32"
    block = None
    stage = "accumulation"
    also = "softmax"

    def attend(self, scores, v):
        outs, log_sums = map(np.stack, zip(*self.partials(scores, v, 128), strict=True))
        shares = np.exp2(log_sums - finite_or_zero(log_sums.max(0)))
        return self.normalise((shares * outs).sum(0), shares.sum(0))


FAULTS = {fault.__name__: fault for fault in Correct.__subclasses__()}
