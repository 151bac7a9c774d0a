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


class LazyRescaleMovesTheMaximum(Correct):
    """Rescaling is skipped when a 128-key tile raises the maximum by under 1, but the maximum still moves."""

    dtype = "bfloat16"
    block = None
    stage = "accumulation"
    also = "softmax"

    def attend(self, scores, v):
        def step(state, keys):
            peak, total, weighted = state
            new = np.maximum(peak, scores[..., keys].max(-1, keepdims=True))
            factor = np.where(new - peak < 1, 1, np.exp(peak - new))
            weights = self.weights(scores[..., keys] - new)
            total = total * factor + weights.sum(-1, keepdims=True)
            return new, total, weighted * factor + weights @ v[:, :, keys]

        _, total, weighted = reduce(step, tiles(v.shape[2], 128), (-np.inf, 0, 0))
        return self.normalise(weighted, total)


class TreeMergeLosesOddSplit(Correct):
    """Splits of 256 keys are merged in pairs, and a level with an odd count loses its unpaired split."""

    dtype = "float32"
    block = None
    stage = "accumulation"
    also = "keys attended"

    def attend(self, scores, v):
        def merge(left, right):
            lse = np.logaddexp(left[1], right[1])
            return left[0] * np.exp(left[1] - lse) + right[0] * np.exp(right[1] - lse), lse

        parts = self.partials(scores, v, 256)
        while len(parts) > 1:
            parts = [merge(*pair) for pair in zip(parts[::2], parts[1::2], strict=False)]
        return parts[0][0]


class AccumulatorKeptBetweenQueryTiles(Correct):
    """A persistent kernel does not clear its weighted sum between one tile of 64 latents and the next."""

    dtype = "float16"
    block = None
    stage = "accumulation"
    also = None

    def attend(self, scores, v):
        weights = self.weights(scores - self.shift(scores))
        weighted = weights @ v
        for rows in tiles(weighted.shape[2], 64)[1:]:
            weighted[:, :, rows] += weighted[:, :, rows.start - 64 : rows.stop - 64]
        return self.normalise(weighted, weights.sum(-1, keepdims=True))


class ValueBatchStrideOmitsLatents(Correct):
    """The batch stride of V is n_feats rows, though each item holds n_feats + n_latents of them."""

    dtype = "float32"
    block = "batch"
    stage = "batch"
    also = "values"

    def value_rows(self, c, x, o):
        rows = self.join(c, x, o)
        batch, count, width = rows.shape
        return rows.reshape(-1, width)[np.arange(batch)[:, None] * c.shape[1] + np.arange(count)]


class MaskTiledOverFoldedHeads(Correct):
    """With batch and heads folded into one axis, the mask is tiled over it where it should be repeated."""

    dtype = "float16"
    block = "batch,mask"
    stage = "batch"
    also = "mask"

    def hide(self, scores, n_feats, o):
        if o.mask is None:
            return scores
        batch, heads, _, keys = scores.shape
        visible = np.broadcast_to(o.mask, (batch, n_feats))
        visible = np.pad(visible, ((0, 0), (0, keys - n_feats)), constant_values=True)
        return np.where(np.tile(visible, (heads, 1)).reshape(batch, heads, 1, keys), scores, -np.inf)


class FoldedValueBiasTransposed(Correct):
    """The value bias is folded into the output bias as Wo @ bv, where bv @ Wo is needed."""

    dtype = "float64"
    block = "bias"
    stage = "bias"
    also = None

    def project_v(self, rows, Wv, o):
        return self.linear(rows, Wv, None)

    def project_out(self, rows, Wo, o):
        out = super().project_out(rows, Wo, o)
        return out if o.bv is None else self.add(out, Wo @ o.bv)


class KeyBiasOnFeatsOnly(Correct):
    """Feats and latents get their keys from separate products, and only the first adds the key bias."""

    dtype = "bfloat16"
    block = "bias"
    stage = "bias"
    also = "q/k projection"

    def key_rows(self, c, x, o):
        return self.add(c, o.feats_pos), self.add(x, o.latents_pos)

    def project_k(self, rows, Wk, o):
        feats, latents = rows
        keys = self.linear(feats, Wk, o.bk)
        return self.join(keys, self.linear(latents, Wk, None), o) if o.latents_in_keys else keys


class GroupSizeRoundedToPowerOfTwo(Correct):
    """The key head is found with a right shift, which is wrong unless the group size is a power of two."""

    dtype = "float16"
    block = "grouped-heads"
    stage = "groups"
    also = None

    def expand_k(self, k, o):
        bits = (o.num_heads // k.shape[1] - 1).bit_length()
        return k[:, np.arange(o.num_heads) >> bits]

    def expand_v(self, v, o):
        return self.expand_k(v, o)


class HeadPaddingReadsNextHead(Correct):
    """Q and K heads wider than 32 are loaded in whole blocks of 32, so the tail comes from the next head."""

    dtype = "bfloat16"
    block = None
    stage = "heads layout"
    also = "scores"

    def scores(self, q, k, o):
        scores = super().scores(q, k, o)
        width = q.shape[-1]
        spill = -width % 32 if width > 32 else 0
        scores[:, :-1] += (q[:, 1:, :, :spill] @ k[:, 1:, :, :spill].swapaxes(-1, -2)) * self.scale(width, o)
        return scores


class HeadChunksJoinedInterleaved(Correct):
    """Heads run in chunks of 12, and the results are stacked on the wrong side of the head axis."""

    dtype = "float64"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        order = np.argsort(np.arange(heads.shape[1]) % 12, kind="stable")
        return super().merge_heads(heads[:, order])


class SwizzleNotUndone(Correct):
    """Each full 64 columns of a head's output keep the shared-memory XOR swizzle of their 8-wide chunks."""

    dtype = "float16"
    block = None
    stage = "heads layout"
    also = None

    def merge_heads(self, heads):
        rows, width = heads.shape[2:]
        row, column = np.arange(rows)[:, None], np.arange(width)
        source = np.where(column < width // 64 * 64, column ^ (row % 8 * 8), column)
        return super().merge_heads(heads[:, :, row, source])


class VarianceCountsPaddedLanes(Correct):
    """The input norm pads rows to a power of two, and the padding adds its mean squared to the variance."""

    dtype = "float32"
    block = "layer-norm"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is None:
            return x
        width = x.shape[-1]
        padding = (1 << (width - 1).bit_length()) - width
        mean = 0 if o.norm == "rms" else x.mean(-1, keepdims=True)
        variance = (((x - mean) ** 2).sum(-1, keepdims=True) + padding * mean**2) / width
        return self.affine((x - mean) / np.sqrt(variance + o.eps), weight, bias)


class RmsReducedPerBlock(Correct):
    """The input norm lacks its reduction across blocks, so each 256 columns have their own mean square."""

    dtype = "float16"
    block = "rms-norm"
    stage = "input norm"
    also = None

    def norm_input(self, x, weight, bias, o):
        if weight is None:
            return x
        blocks = [self.standardise(x[..., columns], o) for columns in tiles(x.shape[-1], 256)]
        return self.affine(np.concatenate(blocks, axis=-1), weight, bias)


class LastKeyTileSlidBack(Correct):
    """A ragged last tile of 96 keys is moved back to stay in bounds, and the overlap is attended twice."""

    dtype = "float32"
    block = None
    stage = "keys attended"
    also = None

    def attend(self, scores, v):
        count = v.shape[2]
        keys = np.concatenate([np.arange(max(tile.stop - 96, 0), tile.stop) for tile in tiles(count, 96)])
        return super().attend(scores[..., keys], v[:, :, keys])


class LatentsOverwritePartialPage(Correct):
    """The latents are appended at the start of the cache's last 16-row page, over the feats already there."""

    dtype = "bfloat16"
    block = None
    stage = "keys attended"
    also = None

    def hide(self, scores, n_feats, o):
        scores = super().hide(scores, n_feats, o)
        if o.latents_in_keys:
            scores[..., n_feats // 16 * 16 : n_feats] = -np.inf
        return scores


class LatentKeysLimitedToQueryChunk(Correct):
    """The block runs on 48 latents at a time, so each sees only the latents of its own chunk as keys."""

    dtype = "float64"
    block = None
    stage = "keys attended"
    also = None

    def hide(self, scores, n_feats, o):
        scores = super().hide(scores, n_feats, o)
        if o.latents_in_keys:
            chunk = np.arange(scores.shape[2]) // 48
            scores[..., n_feats:] = np.where(chunk[:, None] == chunk, scores[..., n_feats:], -np.inf)
        return scores


class MaskWordSignExtended(Correct):
    """Two signed 32-bit mask words are joined into 64 bits, so a visible feat 31 reveals the next 32."""

    dtype = "float32"
    block = "mask"
    stage = "mask"
    also = None

    def read_mask(self, mask):
        index = np.arange(mask.shape[1])
        return mask | mask[:, np.minimum(index, index // 64 * 64 + 31)]


class TileSkippedByItsEnds(Correct):
    """A tile of 8 feats is skipped as empty when its first and last feats are both hidden."""

    dtype = "bfloat16"
    block = "mask"
    stage = "mask"
    also = None

    def read_mask(self, mask):
        first = np.arange(mask.shape[1]) // 8 * 8
        last = np.minimum(first + 7, mask.shape[1] - 1)
        return mask & (mask[:, first] | mask[:, last])


class OutputScalesOnWrongAxis(Correct):
    """Wo is normalised by the peak of each column, and the peaks are multiplied back along its rows."""

    dtype = "float16"
    block = None
    stage = "output projection"
    also = None

    def project_out(self, rows, Wo, o):
        peaks = np.abs(Wo).max(0)
        unit = Wo / np.where(peaks == 0, 1, peaks)
        return self.linear(rows, self.store(unit * np.resize(peaks, len(Wo))[:, None]), o.bo)


class OutputSplitKDropsRemainder(Correct):
    """The output product is split in three from width 192 on, and the division's remainder is left out."""

    dtype = "float64"
    block = None
    stage = "output projection"
    also = None

    def project_out(self, rows, Wo, o):
        splits = 3 if len(Wo) >= 192 else 1
        depth = len(Wo) // splits * splits
        return self.linear(rows[..., :depth], Wo[:depth], o.bo)


class PositionsAddedInPlace(Correct):
    """The latents' positions are added in place for Q, so the latent keys get them a second time."""

    dtype = "float64"
    block = "positions"
    stage = "positions"
    also = None

    def key_rows(self, c, x, o):
        return super().key_rows(c, self.add(x, o.latents_pos), o)


class PositionIdsInBfloat16(Correct):
    """The feats' position ids are made in bfloat16, so those past 256 round to a neighbour's."""

    dtype = "bfloat16"
    block = "positions"
    stage = "positions"
    also = None

    def key_rows(self, c, x, o):
        if o.feats_pos is None:
            return super().key_rows(c, x, o)
        ids = self.store(np.arange(c.shape[1], dtype=np.float32)).astype(int)
        positions = o.feats_pos[np.minimum(ids, c.shape[1] - 1)]
        return self.join(self.add(c, positions), self.add(x, o.latents_pos), o)


class QueryNormBiasBeforeWeight(Correct):
    """The query norm adds its bias first and multiplies by its weight afterwards."""

    dtype = "float32"
    block = "qk-norm"
    stage = "q/k norm"
    also = None

    def norm_q(self, q, o):
        if o.q_norm_bias is None:
            return super().norm_q(q, o)
        return self.store((self.standardise(q, o) + o.q_norm_bias) * o.q_norm_weight)


class RotaryPermutationOnKeysOnly(Correct):
    """A converter moves the even columns of each Wk head before the odd ones, and leaves Wq as it was."""

    dtype = "bfloat16"
    block = None
    stage = "q/k projection"
    also = "heads layout"

    def forward(self, latents, feats, Wq, Wk, Wv, Wo, o):
        width = Wq.shape[1] // o.num_heads
        order = np.argsort(np.arange(width) % 2, kind="stable")
        Wk = Wk.reshape(len(Wk), -1, width)[..., order].reshape(Wk.shape)
        return super().forward(latents, feats, Wq, Wk, Wv, Wo, o)


class KeyInputsSaturateStaticRange(Correct):
    """The key projection clips its input to a calibrated range of 6 either side of zero."""

    dtype = "float32"
    block = None
    stage = "q/k projection"
    also = None

    def project_k(self, rows, Wk, o):
        return super().project_k(np.clip(rows, -6, 6), Wk, o)


class ResidualUsesPaddedPitch(Correct):
    """The epilogue reads the packed latents with the row pitch of the output, a multiple of 4."""

    dtype = "float16"
    block = None
    stage = "residual"
    also = None

    def skip(self, latents, normed, width, o):
        batch, rows, columns = latents.shape
        pitch = -(-columns // 4) * 4
        flat = np.pad(latents.reshape(batch, -1), ((0, 0), (0, rows * (pitch - columns))))
        return flat.reshape(batch, rows, pitch)[..., :columns]


class KeyScaleFromPreviousBlock(Correct):
    """K is scaled by its peak in blocks of 512 keys, and the scores take the scale of the block before."""

    dtype = "float32"
    block = None
    stage = "scores"
    also = None

    def scores(self, q, k, o):
        starts = np.arange(0, k.shape[2], 512)
        peaks = np.maximum.reduceat(np.abs(k).max(-1), starts, axis=-1)
        peaks = np.where(peaks == 0, 1, peaks)[:, :, None]
        block = np.arange(k.shape[2]) // 512
        return super().scores(q, k, o) / peaks[..., block] * peaks[..., np.maximum(block - 1, 0)]


class ExponentSplitTruncates(Correct):
    """A software exp2 truncates toward zero, so its cubic for [0, 1) is evaluated at negative fractions."""

    dtype = "float32"
    block = None
    stage = "softmax"
    also = None

    def weights(self, shifted):
        fraction, whole = np.modf(np.maximum(shifted * 1.4426950408889634, -160))
        cubic = 1 + fraction * (0.69514614 + fraction * (0.22756439 + fraction * 0.07711909))
        return self.store(np.ldexp(cubic, whole.astype(np.int32)))


class RowMaximumFromEvenLanes(Correct):
    """The row maximum covers only the even keys, and a guard against overflow caps exponents at zero."""

    dtype = "float64"
    block = None
    stage = "softmax"
    also = None

    def shift(self, scores):
        return super().shift(scores[..., ::2])

    def weights(self, shifted):
        return super().weights(np.minimum(shifted, 0))


class ValueCodesWrapAtPeak(Correct):
    """V rows are stored in 16 bits with the peak mapped to 32768, so a positive peak wraps to negative."""

    dtype = "float16"
    block = None
    stage = "values"
    also = None

    def project_v(self, rows, Wv, o):
        v = super().project_v(rows, Wv, o)
        step = np.abs(v).max(-1, keepdims=True) / 32768
        codes = np.rint(finite_or_zero(v / step)).astype(np.int32).astype(np.int16)
        return self.store(codes * step)


FAULTS = {fault.__name__: fault for fault in Correct.__subclasses__()}
