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


class PaddedLanesInVariance(Correct):
    """Layer norm pads a row with zeros to a power of two, and the centred padding enters the variance."""

    dtype = "float32"
    block = "layer-norm"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is None or o.norm == "rms":
            return super().norm_input(x, weight, bias, o)
        width = x.shape[-1]
        lanes = 1 << (width - 1).bit_length()
        centred = np.pad(x, ((0, 0), (0, 0), (0, lanes - width))) - x.mean(-1, keepdims=True)
        variance = (centred * centred).sum(-1, keepdims=True) / width
        return self.affine(centred[..., :width] / np.sqrt(variance + o.eps), weight, bias)


class RmsWeightPlusOne(Correct):
    """The input RMS norm multiplies by 1 + weight, as in Gemma, though the weight already holds the 1."""

    dtype = "bfloat16"
    block = "rms-norm"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is not None and o.norm == "rms":
            weight = 1 + weight
        return super().norm_input(x, weight, bias, o)


class QueryKeepsRotaryPermutation(Correct):
    """The converter reorders each head's columns of Wq into even and odd halves, but leaves Wk alone."""

    dtype = "float16"
    block = None
    stage = "q/k projection"
    also = None

    def project_q(self, rows, Wq, o):
        columns = np.arange(Wq.shape[1]).reshape(o.num_heads, -1)
        order = np.concatenate([columns[:, 0::2], columns[:, 1::2]], axis=1).ravel()
        return super().project_q(rows, Wq[:, order], o)


class KeyProjectionDropsRemainder(Correct):
    """The key projection sums over whole blocks of 32 input channels and drops the channels left over."""

    dtype = "float32"
    block = None
    stage = "q/k projection"
    also = None

    def project_k(self, rows, Wk, o):
        used = max(len(Wk) // 32, 1) * 32
        return super().project_k(rows[..., :used], Wk[:used], o)


class QueryTileOffsetMissing(Correct):
    """The query projection omits the tile offset on load, so each tile of 64 latents reads the first."""

    dtype = "bfloat16"
    block = None
    stage = "q/k projection"
    also = None

    def project_q(self, rows, Wq, o):
        return super().project_q(rows[:, np.arange(rows.shape[1]) % 64], Wq, o)


class KeyNormSpansAllHeads(Correct):
    """The key norm takes its statistics over all heads of a row together, not over each head."""

    dtype = "float32"
    block = "qk-norm"
    stage = "q/k norm"
    also = None

    def norm_k(self, k, o):
        if o.k_norm_weight is None:
            return k
        normed = self.split_heads(self.standardise(self.merge_heads(k), o), k.shape[-1])
        return self.affine(normed, o.k_norm_weight, o.k_norm_bias)


class ScaleBeforeQueryNorm(Correct):
    """The softmax scale is applied to the queries ahead of their norm, which cancels it."""

    dtype = "float16"
    block = "qk-norm"
    stage = "q/k norm"
    also = "scores"

    def norm_q(self, q, o):
        return super().norm_q(q * self.scale(q.shape[-1], o), o)

    def scores(self, q, k, o):
        return q @ k.swapaxes(-1, -2)


class StaleValueBuffer(Correct):
    """The last prefetch into a double buffer is skipped: the last 128-key tile uses values two tiles old."""

    dtype = "float16"
    block = None
    stage = "values"
    also = None

    def attend(self, scores, v):
        source = np.arange(v.shape[2])
        parts = tiles(v.shape[2], 128)
        if len(parts) > 2:
            source[parts[-1]] -= 256
        return super().attend(scores, v[:, :, source])


class ValuesJoinedLatentsFirst(Correct):
    """The value rows are joined as latents then feats, while the key rows are feats then latents."""

    dtype = "float64"
    block = None
    stage = "values"
    also = None

    def value_rows(self, c, x, o):
        return np.concatenate([x, c], axis=1) if o.latents_in_keys else c


class HeadPaddingTrimmedAfterMerge(Correct):
    """Heads are padded to a multiple of 8 channels, and the padding is cut after the merge, not before."""

    dtype = "float16"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        count, width = heads.shape[1], heads.shape[3]
        padded = np.pad(heads, ((0, 0), (0, 0), (0, 0), (0, -width % 8)))
        return super().merge_heads(padded)[..., : count * width]


class HeadAxisInnermost(Correct):
    """Projections are split as (head width, heads), though the merge and the weights put heads first."""

    dtype = "float64"
    block = None
    stage = "heads layout"
    also = None

    def split_heads(self, rows, width):
        return rows.reshape(*rows.shape[:2], width, rows.shape[2] // width).transpose(0, 3, 1, 2)


class CausalFlagLeftOn(Correct):
    """The decoder's causal flag stays on, aligned at the bottom right, so latents miss the last keys."""

    dtype = "float32"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        rows, keys = scores.shape[-2:]
        return super().attend(np.where(np.tri(rows, keys, keys - rows, dtype=bool), scores, -np.inf), v)


class LastTileSlidesBack(Correct):
    """A short last tile of 256 keys is moved back to stay in bounds, so the overlap is attended twice."""

    dtype = "float32"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        count = v.shape[2]
        if count <= 256:
            return super().attend(scores, v)
        keys = np.r_[: (count - 1) // 256 * 256, count - 256 : count]
        return super().attend(scores[..., keys], v[:, :, keys])


class RingCacheEvictsOldKeys(Correct):
    """Keys go into a sliding-window cache of 1,024 slots, so later keys evict the oldest ones."""

    dtype = "float64"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        return super().attend(scores[..., -1024:], v[:, :, -1024:])


class SoftCapLeftOn(Correct):
    """Scores go through 50 * tanh(score / 50), a default kept from the model that the code came from."""

    dtype = "float32"
    block = None
    stage = "scores"
    also = None

    def scores(self, q, k, o):
        return 50 * np.tanh(super().scores(q, k, o) / 50)


class WideHeadKeepsLastChunk(Correct):
    """The q.k product runs in chunks of 64 channels, and each chunk overwrites the sum of those before."""

    dtype = "bfloat16"
    block = None
    stage = "scores"
    also = None

    def scores(self, q, k, o):
        last = tiles(q.shape[-1], 64)[-1]
        return (q[..., last] @ k[..., last].swapaxes(-1, -2)) * self.scale(q.shape[-1], o)


class Exp2WithoutLog2e(Correct):
    """The softmax uses exp2 for speed, but the scores are never multiplied by log2(e)."""

    dtype = "bfloat16"
    block = None
    stage = "softmax"
    also = None

    def weights(self, shifted):
        return self.store(np.exp2(shifted))


class MaximumSharedByRows(Correct):
    """The softmax subtracts the maximum over all latents of a head, so rows with low scores underflow."""

    dtype = "float16"
    block = None
    stage = "softmax"
    also = None

    def shift(self, scores):
        return finite_or_zero(scores.max((-2, -1), keepdims=True, initial=-np.inf))


class SkippedRescaleMovesMaximum(Correct):
    """Rescaling is skipped when a 64-key tile lifts the maximum by under 0.5, yet the maximum moves."""

    dtype = "float32"
    block = None
    stage = "accumulation"
    also = None

    def attend(self, scores, v):
        top = np.full((*scores.shape[:-1], 1), -np.inf, scores.dtype)
        total = np.zeros_like(top)
        weighted = np.zeros((*scores.shape[:-1], v.shape[-1]), scores.dtype)
        for keys in tiles(v.shape[2], 64):
            new_top = np.maximum(top, scores[..., keys].max(-1, keepdims=True))
            shift = finite_or_zero(new_top)
            factor = np.where(new_top - top < 0.5, 1, np.exp(top - shift))
            weights = self.weights(scores[..., keys] - shift)
            total = total * factor + weights.sum(-1, keepdims=True)
            weighted = weighted * factor + weights @ v[:, :, keys]
            top = new_top
        return self.normalise(weighted, total)


class MergeKeepsLargerLogSum(Correct):
    """Merging splits of 512 keys passes on the larger log-sum, not the log of the sum: wrong from 3 on."""

    dtype = "float64"
    block = None
    stage = "accumulation"
    also = None

    def merge(self, left, right):
        (a, log_a), (b, log_b) = left, right
        top = np.maximum(log_a, log_b)
        share_a, share_b = np.exp(log_a - finite_or_zero(top)), np.exp(log_b - finite_or_zero(top))
        return self.normalise(a * share_a + b * share_b, share_a + share_b), top

    def attend(self, scores, v):
        parts = self.partials(scores, v, 512) or [self.partial(scores, v)]
        return reduce(self.merge, parts)[0]


class RunningTotalInBfloat16(Correct):
    """The sum of exponentials is added up key by key in bfloat16, so it stops growing on long rows."""

    dtype = "bfloat16"
    block = None
    stage = "accumulation"
    also = "softmax"

    def attend(self, scores, v):
        weights = self.weights(scores - self.shift(scores))
        running = np.add.accumulate(weights.astype(ml_dtypes.bfloat16), axis=-1)
        total = self.load(running[..., -1:]).sum(-1, keepdims=True)
        return self.normalise(weights @ v, total)


class OutputShardsAveraged(Correct):
    """The output projection is split into shards of 8 heads, whose results are averaged, not summed."""

    dtype = "float16"
    block = None
    stage = "output projection"
    also = None

    def project_out(self, rows, Wo, o):
        shards = tiles(len(Wo), 8 * (len(Wo) // o.num_heads))
        out = np.mean([rows[..., shard] @ Wo[shard] for shard in shards], axis=0)
        return self.store(out if o.bo is None else out + o.bo)


class ResidualBufferReused(Correct):
    """When the shapes match, the queries are written over the latents, so the residual adds the queries."""

    dtype = "float32"
    block = None
    stage = "residual"
    also = None

    def forward(self, latents, feats, Wq, Wk, Wv, Wo, o):
        if not o.residual or Wq.shape[1] != latents.shape[-1]:
            return super().forward(latents, feats, Wq, Wk, Wv, Wo, o)
        out = super().forward(latents, feats, Wq, Wk, Wv, Wo, Options(**{**vars(o), "residual": False}))
        x = self.norm_input(latents, o.latents_norm_weight, o.latents_norm_bias, o)
        return self.add(out, self.project_q(self.add(x, o.latents_pos), Wq, o))


class MaskReadAsLength(Correct):
    """The mask is reduced to a count of visible feats, which assumes that all padding is on the right."""

    dtype = "bfloat16"
    block = "mask"
    stage = "mask"
    also = None

    def read_mask(self, mask):
        return np.arange(mask.shape[-1]) < mask.sum(-1, keepdims=True)


class MaskTiledOverHeads(Correct):
    """The mask is tiled, not interleaved, along batch * heads, so heads get the masks of other samples."""

    dtype = "float32"
    block = "mask,batch"
    stage = "mask"
    also = "batch"

    def hide(self, scores, n_feats, o):
        if o.mask is None:
            return scores
        batch, count, _, keys = scores.shape
        visible = np.pad(np.atleast_2d(o.mask), ((0, 0), (0, keys - n_feats)), constant_values=True)
        visible = np.tile(np.broadcast_to(visible, (batch, keys)), (count, 1))
        return np.where(visible.reshape(batch, count, 1, keys), scores, -np.inf)


class QueryBiasMissesScale(Correct):
    """The softmax scale is folded into Wq at export, but not into the query bias."""

    dtype = "float64"
    block = "bias"
    stage = "bias"
    also = "q/k projection"

    def project_q(self, rows, Wq, o):
        return self.linear(rows, Wq * self.scale(Wq.shape[1] // o.num_heads, o), o.bq)

    def scores(self, q, k, o):
        return q @ k.swapaxes(-1, -2)


class PositionsLeakIntoValues(Correct):
    """Positions are added to the feats in place for the keys, so the values receive them too."""

    dtype = "float16"
    block = "positions"
    stage = "positions"
    also = "values"

    def value_rows(self, c, x, o):
        return self.join(self.add(c, o.feats_pos), x, o)


class PositionIdsWrapInOneByte(Correct):
    """Position ids are kept as unsigned bytes, so feats from 256 on take the positions of earlier feats."""

    dtype = "float32"
    block = "positions"
    stage = "positions"
    also = None

    def key_rows(self, c, x, o):
        if o.feats_pos is None:
            return super().key_rows(c, x, o)
        ids = np.arange(c.shape[1]).astype(np.uint8)
        positions = np.broadcast_to(o.feats_pos, c.shape)[:, ids]
        return self.join(self.add(c, positions), self.add(x, o.latents_pos), o)


class GroupIndexDividesByKvHeads(Correct):
    """A query head finds its key and value head by dividing by their count, not by the group size."""

    dtype = "bfloat16"
    block = "grouped-heads"
    stage = "groups"
    also = None

    def expand_k(self, k, o):
        count = k.shape[1]
        if count == o.num_heads:
            return k
        return k[:, np.minimum(np.arange(o.num_heads) // count, count - 1)]

    expand_v = expand_k


class SampleOffsetOmitsLatents(Correct):
    """Offsets into the packed keys and values count only feats, so later samples start too early."""

    dtype = "float64"
    block = "batch"
    stage = "batch"
    also = None

    def join(self, c, x, o):
        rows = super().join(c, x, o)
        batch, count, width = rows.shape
        starts = np.arange(batch) * c.shape[1]
        return rows.reshape(batch * count, width)[starts[:, None] + np.arange(count)]


FAULTS = {fault.__name__: fault for fault in Correct.__subclasses__()}
