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


class SplitsMergedInBaseTwo(Correct):
    """Splits of 384 keys are merged with exp2 of their log-sums, which are natural logarithms."""

    dtype = "float32"
    block = None
    stage = "accumulation"
    also = "softmax"

    def attend(self, scores, v):
        outs, logs = map(np.stack, zip(*self.partials(scores, v, 384)))
        shares = np.exp2(logs - finite_or_zero(logs.max(0)))
        return self.normalise((shares * outs).sum(0), shares.sum(0))


class AccumulatorKeptAcrossQueryTiles(Correct):
    """The accumulator is zeroed once, so each tile of 96 queries starts from the previous tile's output."""

    dtype = "bfloat16"
    block = None
    stage = "accumulation"
    also = None

    def attend(self, scores, v):
        weights = self.weights(scores - self.shift(scores))
        weighted, total = weights @ v, weights.sum(-1, keepdims=True)
        accumulator = np.zeros_like(weighted[:, :, :96])
        out = np.empty_like(weighted)
        for rows in tiles(out.shape[2], 96):
            live = accumulator[:, :, : rows.stop - rows.start]
            live[...] = self.normalise(live + weighted[:, :, rows], total[:, :, rows])
            out[:, :, rows] = live
        return out


class TreeReductionDropsOddSplit(Correct):
    """The pairwise merge of 256-key splits loses the unpaired split whenever a level has an odd count."""

    dtype = "float64"
    block = None
    stage = "accumulation"
    also = "keys attended"

    def merge(self, left, right):
        log = np.logaddexp(left[1], right[1])
        shift = finite_or_zero(log)
        return left[0] * np.exp(left[1] - shift) + right[0] * np.exp(right[1] - shift), log

    def attend(self, scores, v):
        parts = self.partials(scores, v, 256)
        while len(parts) > 1:
            parts = [self.merge(left, right) for left, right in zip(parts[::2], parts[1::2])]
        return parts[0][0]


class HeadsStoredAtAlignedPitch(Correct):
    """Heads are written at a pitch rounded up to 4 columns, and the rows are read as if they were packed."""

    dtype = "float16"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        count, width = heads.shape[1], heads.shape[3]
        padded = np.pad(heads, ((0, 0), (0, 0), (0, 0), (0, -width % 4)))
        return super().merge_heads(padded)[..., : count * width]


class HeadChunksConcatenatedInReverse(Correct):
    """Heads run in chunks of 12 to save memory, and each chunk's result is prepended, not appended."""

    dtype = "bfloat16"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        chunks = [heads[:, chunk] for chunk in tiles(heads.shape[1], 12)]
        return super().merge_heads(reduce(lambda done, new: np.concatenate([new, done], axis=1), chunks))


class LastKeyTileShiftedBack(Correct):
    """A ragged last tile of 128 keys is moved back to stay in bounds, so the overlap is attended twice."""

    dtype = "float32"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        count = v.shape[2]
        size = min(count, 128)
        starts = np.minimum(np.arange(0, count, size), count - size)
        keys = (starts[:, None] + np.arange(size)).ravel()
        return super().attend(scores[..., keys], v[:, :, keys])


class LatentKeysStartOneEarly(Correct):
    """The latents are appended at the index of the last feat, overwriting it in both keys and values."""

    dtype = "float16"
    block = None
    stage = "keys attended"
    also = None

    def join(self, c, x, o):
        return super().join(c[:, :-1], x, o) if o.latents_in_keys else c


class OutputProjectionInPlace(Correct):
    """The output projection writes each tile of 64 columns over its input, which later tiles still read."""

    dtype = "float32"
    block = None
    stage = "output projection"
    also = None

    def project_out(self, rows, Wo, o):
        inner, outer = Wo.shape
        buffer = np.pad(rows, ((0, 0), (0, 0), (0, max(outer - inner, 0))))
        for columns in tiles(outer, 64):
            bias = None if o.bo is None else o.bo[columns]
            buffer[..., columns] = self.linear(buffer[..., :inner], Wo[:, columns], bias)
        return buffer[..., :outer]


class OutputWeightPeakWraps(Correct):
    """Wo goes to int8 with a step of absmax / 128 and no clamp, so a column's positive peak wraps to -128."""

    dtype = "bfloat16"
    block = None
    stage = "output projection"
    also = None

    def project_out(self, rows, Wo, o):
        peak = np.abs(Wo).max(0)
        step = np.where(peak == 0, 1, peak) / 128
        codes = np.rint(Wo / step).astype(np.int32).astype(np.int8)
        return super().project_out(rows, self.load(codes * step), o)


class KeyWeightPairsSwapped(Correct):
    """Wk is packed two rows to a 32-bit word, and the high half is unpacked as the first row of each pair."""

    dtype = "bfloat16"
    block = None
    stage = "q/k projection"
    also = None

    def project_k(self, rows, Wk, o):
        order = np.minimum(np.arange(len(Wk)) ^ 1, len(Wk) - 1)
        return super().project_k(rows, Wk[order], o)


class QueryInputsClampedToCalibration(Correct):
    """The input of the query projection is still clipped to the range of +-3 from a static calibration."""

    dtype = "float32"
    block = None
    stage = "q/k projection"
    also = None

    def project_q(self, rows, Wq, o):
        return super().project_q(np.clip(rows, -3, 3), Wq, o)


class ResidualAddedByEverySlice(Correct):
    """The output GEMM is split into slices 512 deep, and the epilogue of every slice adds the residual."""

    dtype = "float16"
    block = None
    stage = "residual"
    also = "output projection"

    def skip(self, latents, normed, width, o):
        return latents * len(tiles(width * o.num_heads, 512))


class ResidualDowncastToHalf(Correct):
    """The residual is saved in a bfloat16 activation buffer, although the block runs in float32."""

    dtype = "float32"
    block = None
    stage = "residual"
    also = None

    def skip(self, latents, normed, width, o):
        return self.load(latents.astype(ml_dtypes.bfloat16))


class ScoreTailReadsFromColumnZero(Correct):
    """Past 64 head columns, the second half of the dot product advances Q's pointer and not K's."""

    dtype = "float16"
    block = None
    stage = "scores"
    also = None

    def scores(self, q, k, o):
        return super().scores(q, k[..., np.arange(k.shape[-1]) % 64], o)


class ScaleFromIntegerRoot(Correct):
    """The square root of the head width is held in an integer, so only square widths are scaled properly."""

    dtype = "float64"
    block = None
    stage = "scores"
    also = None

    def scale(self, width, o):
        return 1 / int(width**0.5) if o.scale is None else o.scale


class LazyRescaleStillMovesMaximum(Correct):
    """Online softmax over 64-key tiles skips rescaling when the maximum grows by under 0.5, but adopts it."""

    dtype = "float32"
    block = None
    stage = "softmax"
    also = "accumulation"

    def attend(self, scores, v):
        peak = np.full_like(scores[..., :1], -np.inf)
        weighted = total = 0
        for keys in tiles(v.shape[2], 64):
            new = np.maximum(peak, scores[..., keys].max(-1, keepdims=True))
            shift = finite_or_zero(new)
            decay = np.where(new - peak < 0.5, 1, np.exp(peak - shift))
            weights = self.weights(scores[..., keys] - shift)
            weighted = weighted * decay + weights @ v[:, :, keys]
            total = total * decay + weights.sum(-1, keepdims=True)
            peak = new
        return self.normalise(weighted, total)


class ExpTableSaturates(Correct):
    """The exponential covers only [-8, 0] and clamps its argument, so distant keys keep a weight of e^-8."""

    dtype = "float64"
    block = None
    stage = "softmax"
    also = None

    def weights(self, shifted):
        return super().weights(np.where(np.isneginf(shifted), shifted, np.maximum(shifted, -8)))


class ValuePageTableTooShort(Correct):
    """The value cache has 6 pages of 256 rows and clamps the page index, so later rows reread page 6."""

    dtype = "float16"
    block = None
    stage = "values"
    also = None

    def project_v(self, rows, Wv, o):
        page, slot = np.divmod(np.arange(rows.shape[1]), 256)
        return super().project_v(rows, Wv, o)[:, np.minimum(page, 5) * 256 + slot]


class ValueCacheScaledByFeatsAlone(Correct):
    """The value cache takes each column's range from the feats, so latents' values beyond it saturate."""

    dtype = "bfloat16"
    block = None
    stage = "values"
    also = None

    def forward(self, latents, feats, Wq, Wk, Wv, Wo, o):
        self.n_feats = feats.shape[1]
        return super().forward(latents, feats, Wq, Wk, Wv, Wo, o)

    def project_v(self, rows, Wv, o):
        v = super().project_v(rows, Wv, o)
        limit = np.abs(v[:, : self.n_feats]).max(1, keepdims=True, initial=0)
        return np.clip(v, -limit, limit)


class LatentKeysCachedFromFirstItem(Correct):
    """The latents' keys and values are built once, from the first item, and shared by the whole batch."""

    dtype = "float32"
    block = "batch"
    stage = "batch"
    also = None

    def join(self, c, x, o):
        return super().join(c, np.broadcast_to(x[:1], x.shape), o)


class MaskTiledOverBatchAndHeads(Correct):
    """With batch and heads folded into one axis, the mask is tiled where each item's should be repeated."""

    dtype = "float16"
    block = "batch,mask"
    stage = "batch"
    also = "mask"

    def hide(self, scores, n_feats, o):
        by_head = scores.reshape(scores.shape[1], scores.shape[0], *scores.shape[2:]).swapaxes(0, 1)
        return super().hide(by_head, n_feats, o).swapaxes(0, 1).reshape(scores.shape)


class ValueBiasInFeatsGemmOnly(Correct):
    """Feats and latents have separate value GEMMs, and only the one for the feats adds the bias."""

    dtype = "bfloat16"
    block = "bias"
    stage = "bias"
    also = "values"

    def forward(self, latents, feats, Wq, Wk, Wv, Wo, o):
        self.n_feats = feats.shape[1]
        return super().forward(latents, feats, Wq, Wk, Wv, Wo, o)

    def project_v(self, rows, Wv, o):
        c, x = np.split(rows, [self.n_feats], axis=1)
        return np.concatenate([self.linear(c, Wv, o.bv), self.linear(x, Wv, None)], axis=1)


class QueryBiasAddedAfterScale(Correct):
    """The softmax scale is folded into Wq, and the query bias is left unscaled."""

    dtype = "float64"
    block = "bias"
    stage = "bias"
    also = "q/k projection"

    def project_q(self, rows, Wq, o):
        return self.linear(rows, Wq * self.scale(Wq.shape[1] // o.num_heads, o), o.bq)

    def scores(self, q, k, o):
        return q @ k.swapaxes(-1, -2)


class GroupIndexByShift(Correct):
    """The key head is found with a right shift, which divides properly only by a power-of-two group size."""

    dtype = "bfloat16"
    block = "grouped-heads"
    stage = "groups"
    also = None

    def expand_k(self, k, o):
        bits = (o.num_heads // k.shape[1] - 1).bit_length()
        return k[:, np.arange(o.num_heads) >> bits]

    def expand_v(self, v, o):
        return self.expand_k(v, o)


class VarianceCountsPaddingLanes(Correct):
    """Rows are zero-padded to 16 lanes and then centred, so each padding lane adds mean^2 to the squares."""

    dtype = "float32"
    block = "layer-norm"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is None:
            return x
        width = x.shape[-1]
        mean = 0 if o.norm == "rms" else x.mean(-1, keepdims=True)
        centred = np.pad(x, ((0, 0), (0, 0), (0, -width % 16))) - mean
        variance = (centred * centred).sum(-1, keepdims=True) / width
        return self.affine(centred[..., :width] / np.sqrt(variance + o.eps), weight, bias)


class RmsSquaresSaturateInHalf(Correct):
    """The RMS norm keeps its sum of squares in a saturating float16, so rows with a large norm stay large."""

    dtype = "float16"
    block = "rms-norm"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is None:
            return x
        x = self.centre(x, o)
        squares = np.minimum((x * x).sum(-1, keepdims=True), 65504)
        return self.affine(x / np.sqrt(squares / x.shape[-1] + o.eps), weight, bias)


class MaskTileJudgedByItsEnds(Correct):
    """A whole tile of 32 feats skips masking when its first and last feats are both visible."""

    dtype = "float64"
    block = "mask"
    stage = "mask"
    also = None

    def read_mask(self, mask):
        whole = mask.shape[1] // 32 * 32
        blocks = mask[:, :whole].reshape(len(mask), whole // 32, 32)
        blocks = blocks | (blocks[..., :1] & blocks[..., -1:])
        return np.concatenate([blocks.reshape(len(mask), whole), mask[:, whole:]], axis=1)


class PositionIdsInBfloat16(Correct):
    """The feats' position indices are cast to the model's type, so those past 256 round to a neighbour."""

    dtype = "bfloat16"
    block = "positions"
    stage = "positions"
    also = None

    def key_rows(self, c, x, o):
        if o.feats_pos is not None:
            ids = self.store(np.arange(c.shape[1], dtype=np.float32)).astype(np.intp)
            c = self.add(c, o.feats_pos[np.minimum(ids, c.shape[1] - 1)])
        return self.join(c, self.add(x, o.latents_pos), o)


class LatentPositionsAddedInPlace(Correct):
    """The query path adds the latents' positions in place, so the key path ends up with them twice."""

    dtype = "float64"
    block = "positions"
    stage = "positions"
    also = None

    def key_rows(self, c, x, o):
        return super().key_rows(c, self.add(x, o.latents_pos), o)


class KeyNormWeightFoldedBeforeNorm(Correct):
    """The key norm's weight is folded into the key projection, so it acts before the RMS is taken."""

    dtype = "float16"
    block = "qk-norm,rms-norm"
    stage = "q/k norm"
    also = None

    def norm_k(self, k, o):
        if o.k_norm_weight is None:
            return k
        return self.affine(self.standardise(k * o.k_norm_weight, o), 1, o.k_norm_bias)


FAULTS = {fault.__name__: fault for fault in Correct.__subclasses__()}
