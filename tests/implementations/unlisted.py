"""A correct resampler block and 30 variants with one bug each. The labels are model-labelled."""

import copy

import ml_dtypes
import numpy as np


def tiles(length, size):
    """Return the slices that cover range(length) in steps of size."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def round_up(length, size):
    """Return the least multiple of size that is at least length."""
    return -(-length // size) * size


class Correct:
    """The block with every option. Steps see (item, row, channel) or (item, head, row, channel) arrays.

    The arithmetic follows the arguments' type. bfloat16 arrives as float32, so it has to be named:
    Correct("bfloat16"), or the class's dtype.
    """

    dtype = "float32"
    block = None
    stage = None

    def __init__(self, dtype=None):
        if dtype is not None:
            self.dtype = dtype

    def __call__(self, latents, feats, Wq, Wk, Wv, Wo, num_heads, **options):
        run = copy.copy(self)  # holds the state of this call
        given = latents.dtype
        run.stored = ml_dtypes.bfloat16 if self.dtype == "bfloat16" else given
        run.wide = np.float64 if given == np.float64 else np.float32
        run.options = {key: value for key, value in options.items() if value is not None}
        run.heads, run.head_width = num_heads, Wq.shape[1] // num_heads
        run.n_latents, run.width = latents.shape[-2:]
        run.n_feats = feats.shape[-2]
        batched = feats.ndim == 3
        arrays = (latents, feats if batched else feats[None], Wq, Wk, Wv, Wo)
        latents, feats, *weights = (np.asarray(array, run.wide) for array in arrays)
        latents = np.broadcast_to(latents, (len(feats), run.n_latents, run.width))
        with np.errstate(all="ignore"):
            out = run.forward(latents, feats, *weights).astype(given)
        return out if batched else out[0]

    def forward(self, latents, feats, Wq, Wk, Wv, Wo):
        x, c = self.norm(latents, "latents"), self.norm(feats, "feats")
        placed_x, placed_c = self.add_positions(x, "latents"), self.add_positions(c, "feats")
        q = self.norm(self.split_heads(self.queries(placed_x, Wq)), "q")
        k = self.norm(self.split_heads(self.keys(self.context(placed_c, placed_x), Wk)), "k")
        v = self.split_heads(self.values(self.context(c, x), Wv))
        k, v = self.share_heads(k, "k"), self.share_heads(v, "v")
        scores = np.where(self.visible(k.shape[-2]), self.scores(q, k), -np.inf)
        merged = self.merge_heads(self.store(self.attend(scores, v)))
        return self.store(self.add_residual(self.output(merged, Wo), latents))

    def store(self, x):
        """Round to the type that intermediates are stored in."""
        return x.astype(self.stored, copy=False).astype(self.wide, copy=False)

    def array(self, key):
        """Return an option's array, or None."""
        return np.asarray(self.options[key], self.wide) if key in self.options else None

    def add_option(self, x, key):
        return x + self.array(key) if key in self.options else x

    def norm(self, x, name):
        weight = self.array(f"{name}_norm_weight")
        if weight is None:
            return x
        mean = 0 if self.options.get("norm") == "rms" else x.mean(-1, keepdims=True)
        eps = self.wide(self.options.get("eps", 1e-5))
        unit = (x - mean) / np.sqrt(self.variance(x, mean, name) + eps)
        return self.store(self.add_option(unit * weight, f"{name}_norm_bias"))

    def variance(self, x, mean, name):
        return np.square(x - mean).mean(-1, keepdims=True)

    def add_positions(self, x, name):
        return self.store(self.add_option(x, f"{name}_pos"))

    def context(self, c, x):
        return np.concatenate([c, x], axis=1) if self.options.get("latents_in_keys", True) else c

    def linear(self, x, weight, bias):
        return self.store(self.add_option(x @ weight, bias))

    def queries(self, x, Wq):
        return self.linear(x, Wq, "bq")

    def keys(self, context, Wk):
        return self.linear(context, Wk, "bk")

    def values(self, context, Wv):
        return self.linear(context, Wv, "bv")

    def split_heads(self, x):
        items, rows, channels = x.shape
        return x.reshape(items, rows, channels // self.head_width, self.head_width).swapaxes(1, 2)

    def share_heads(self, x, name):
        """Give each query head its group's keys or values."""
        return np.repeat(x, self.heads // x.shape[1], axis=1)

    def scale(self):
        return self.wide(self.options.get("scale", self.head_width**-0.5))

    def scores(self, q, k):
        return (q @ k.swapaxes(-1, -2)) * self.scale()

    def feats_mask(self):
        """Return (1 or items, n_feats) booleans."""
        return np.atleast_2d(np.asarray(self.options.get("mask", np.ones(self.n_feats)), bool))

    def visible(self, n_keys):
        """Return booleans that broadcast against the scores."""
        mask = np.pad(self.feats_mask(), ((0, 0), (0, n_keys - self.n_feats)), constant_values=True)
        return mask[:, None, None, :]

    def row_max(self, scores):
        """Return each row's maximum, finite even if the whole row is hidden."""
        return scores.max(-1, keepdims=True, initial=np.finfo(self.wide).min)

    def exp(self, x):
        return np.exp(x)

    def attend(self, scores, v):
        weights = self.store(self.exp(scores - self.row_max(scores)))
        return self.weighted_sum(weights, v) / weights.sum(-1, keepdims=True)

    def weighted_sum(self, weights, v):
        return weights @ v

    def merge_heads(self, x):
        items, heads, rows, channels = x.shape
        return x.swapaxes(1, 2).reshape(items, rows, heads * channels)

    def output(self, merged, Wo):
        return self.linear(merged, Wo, "bo")

    def add_residual(self, out, latents):
        return out + latents if self.options.get("residual", True) else out


# Bugs in the plain block.


class KeyPeakWraps(Correct):
    """A key row's largest entry changes sign if it is positive, as +128 does when cast to int8."""

    dtype = "float32"
    block = None
    stage = "q/k projection"

    def keys(self, context, Wk):
        k = super().keys(context, Wk)
        return np.where(k == np.abs(k).max(-1, keepdims=True), -k, k)


class StaleWeightBuffer(Correct):
    """Past width 64, the last 32-row slice of Wq is never loaded and its double buffer's old one is used."""

    dtype = "float64"
    block = None
    stage = "q/k projection"

    def queries(self, x, Wq):
        if len(Wq) > 64:
            last = tiles(len(Wq), 32)[-1]
            Wq = np.concatenate([Wq[: last.start], Wq[last.start - 64 : last.stop - 64]])
        return super().queries(x, Wq)


class QueryFragmentNotAdvanced(Correct):
    """Past head width 64, every 64-channel slice of a key is multiplied by the query's first slice."""

    dtype = "bfloat16"
    block = None
    stage = "scores"

    def scores(self, q, k):
        return super().scores(q[..., np.arange(self.head_width) % 64], k)


class WrongShuffleInDot(Correct):
    """The horizontal sum of the 8-lane dot product takes lane 5 twice and lane 7 never."""

    dtype = "float32"
    block = None
    stage = "scores"

    def scores(self, q, k):
        counts = np.array([1, 1, 1, 1, 1, 2, 1, 0], self.wide)
        vectorised = self.head_width // 8 * 8  # the scalar tail is right
        q = q.copy()
        q[..., :vectorised] *= np.resize(counts, vectorised)
        return super().scores(q, k)


class LazyRescaleMovesMax(Correct):
    """Over 128-key tiles, a rise of the maximum below 2 skips the rescale but still moves the maximum."""

    dtype = "float16"
    block = None
    stage = "softmax"

    def attend(self, scores, v):
        peak = self.row_max(scores[..., :128])
        total = summed = 0
        for tile in tiles(scores.shape[-1], 128):
            new_peak = np.maximum(peak, self.row_max(scores[..., tile]))
            rescale = np.where(new_peak - peak < 2, 1, self.exp(peak - new_peak))
            weights = self.store(self.exp(scores[..., tile] - new_peak))
            total = total * rescale + weights.sum(-1, keepdims=True)
            summed = summed * rescale + self.weighted_sum(weights, v[..., tile, :])
            peak = new_peak
        return summed / total


class ExpRemainderOffByOne(Correct):
    """The fast exp truncates for its power of two but rounds for its remainder, doubling some weights."""

    dtype = "float32"
    block = None
    stage = "softmax"

    def exp(self, x):
        power = np.maximum(x * self.wide(np.log2(np.e)), -2000)
        return np.exp2(np.trunc(power)) * np.exp2(power - np.rint(power))


class SplitMergeMixesBases(Correct):
    """Past 512 keys, splits store their log-sum-exp in base 2 and the merge reads it in base e."""

    dtype = "float32"
    block = None
    stage = "softmax"

    def attend(self, scores, v):
        parts, logs = [], []
        for tile in tiles(scores.shape[-1], 512):
            part = scores[..., tile]
            peak = self.row_max(part)
            parts.append(super().attend(part, v[..., tile, :]))
            logs.append(peak + np.log(self.exp(part - peak).sum(-1, keepdims=True)))
        shares = np.exp((np.stack(logs) - np.max(logs, axis=0)) * self.wide(np.log2(np.e)))
        return (shares * np.stack(parts)).sum(0) / shares.sum(0)


class LastKeyTileOverlaps(Correct):
    """Past 96 keys, a partial last tile is moved back into bounds and the keys it overlaps count twice."""

    dtype = "float32"
    block = None
    stage = "keys attended"

    def attend(self, scores, v):
        n_keys = scores.shape[-1]
        if n_keys > 96 and n_keys % 96:
            order = np.r_[: n_keys // 96 * 96, n_keys - 96 : n_keys]
            scores, v = scores[..., order], v[..., order, :]
        return super().attend(scores, v)


class LatentChunksIsolated(Correct):
    """Latents are run in chunks of 48, and each sees the feats and only the latents of its own chunk."""

    dtype = "float64"
    block = None
    stage = "keys attended"

    def visible(self, n_keys):
        latent = np.arange(n_keys) - self.n_feats
        same_chunk = np.arange(self.n_latents)[:, None] // 48 == latent // 48
        return super().visible(n_keys) & ((latent < 0) | same_chunk)


class ZeroRowsTakenForPadding(Correct):
    """A feat that is all zeros is taken for padding and left out of the keys."""

    dtype = "float32"
    block = None
    stage = "keys attended"

    def forward(self, latents, feats, *weights):
        self.nonzero = feats.any(-1)
        return super().forward(latents, feats, *weights)

    def feats_mask(self):
        return super().feats_mask() & self.nonzero


class OddValueRowFromPair(Correct):
    """Value rows are packed in pairs, and an unpaired last key gets the value of the key before it."""

    dtype = "bfloat16"
    block = None
    stage = "values"

    def values(self, context, Wv):
        v = super().values(context, Wv)
        if v.shape[1] > 1 and v.shape[1] % 2:
            v[:, -1] = v[:, -2]
        return v


class ValueRangeFromFirstHead(Correct):
    """The value cache measures its range on head 0 alone, and the other heads saturate at that range."""

    dtype = "float32"
    block = None
    stage = "values"

    def values(self, context, Wv):
        v = super().values(context, Wv)
        limit = np.abs(v[..., : self.head_width]).max((1, 2), keepdims=True, initial=0)
        return np.clip(v, -limit, limit)


class PaddedHeadsSlicedLate(Correct):
    """Heads are padded to a multiple of 8 channels, and the padding is cut off after they are joined."""

    dtype = "float16"
    block = None
    stage = "heads layout"

    def merge_heads(self, x):
        padded = np.pad(x, ((0, 0), (0, 0), (0, 0), (0, -self.head_width % 8)))
        return super().merge_heads(padded)[..., : self.heads * self.head_width]


class HeadsGatheredByWorker(Correct):
    """Heads are dealt in turn to 8 workers and joined worker by worker, which reorders them past 8 heads."""

    dtype = "float32"
    block = None
    stage = "heads layout"

    def merge_heads(self, x):
        return super().merge_heads(x[:, np.argsort(np.arange(self.heads) % 8, kind="stable")])


class OutputTileNotCleared(Correct):
    """The output product's 64-row scratch tile is cleared once, so later tiles add to the earlier ones."""

    dtype = "float32"
    block = None
    stage = "output projection"

    def output(self, merged, Wo):
        out = merged @ Wo
        for tile in tiles(self.n_latents, 64)[1:]:
            out[:, tile] += out[:, tile.start - 64 : tile.stop - 64]
        return self.store(self.add_option(out, "bo"))


class EdgePanelStride(Correct):
    """Wo is packed in 12-column panels, and a narrower last one is written tight but read with stride 12."""

    dtype = "float64"
    block = None
    stage = "output projection"

    def output(self, merged, Wo):
        rows, edge = len(Wo), Wo.shape[1] % 12
        if edge:
            panel = np.pad(Wo[:, -edge:].ravel(), (0, rows * (12 - edge))).reshape(rows, 12)
            Wo = np.concatenate([Wo[:, :-edge], panel[:, :edge]], axis=1)
        return super().output(merged, Wo)


class ResidualTailOverlaps(Correct):
    """The in-place residual ends a row with an overlapping 16-wide vector, adding the overlap twice."""

    dtype = "bfloat16"
    block = None
    stage = "residual"

    def add_residual(self, out, latents):
        counts = np.ones(self.width, self.wide)
        if self.width > 16 and self.width % 16:
            counts[self.width - 16 : self.width // 16 * 16] = 2
        return super().add_residual(out, latents * counts)


class SpillThroughFloat32(Correct):
    """Past 256 keys, the weighted sum is carried from tile to tile in a float32 workspace."""

    dtype = "float64"
    block = None
    stage = "accumulation"

    def weighted_sum(self, weights, v):
        summed = weights[..., :256] @ v[..., :256, :]
        for tile in tiles(weights.shape[-1], 256)[1:]:
            summed = summed.astype(np.float32) + weights[..., tile] @ v[..., tile, :]
        return summed


class RemainderOverwritesAccumulator(Correct):
    """The weighted sum has 4 accumulators, and the remainder loop starts the first again from zero."""

    dtype = "float32"
    block = None
    stage = "accumulation"

    def weighted_sum(self, weights, v):
        n_keys = weights.shape[-1]
        if n_keys % 4:
            weights = weights.copy()
            weights[..., : n_keys // 4 * 4 : 4] = 0
        return super().weighted_sum(weights, v)


# Bugs in an option.


class PaddingLanesInVariance(Correct):
    """The input norms load rows padded with zeros to a power of two, and the padding enters the variance."""

    dtype = "float32"
    block = "layer-norm,bias"
    stage = "input norm"

    def variance(self, x, mean, name):
        width = x.shape[-1]
        padding = (1 << (width - 1).bit_length()) - width if name in ("latents", "feats") else 0
        return super().variance(x, mean, name) + mean * mean * (padding / width)


class FeatsNormUsesModelWidth(Correct):
    """The feats' norm divides its sum of squares by the latents' width and not by its own."""

    dtype = "float16"
    block = "rms-norm,feats-width,mask"
    stage = "input norm"

    def variance(self, x, mean, name):
        variance = super().variance(x, mean, name)
        return variance * (x.shape[-1] / self.width) if name == "feats" else variance


class CachedKeysNormedTwice(Correct):
    """The feats' keys are normed when cached, and again after the latents' keys are appended."""

    dtype = "bfloat16"
    block = "layer-norm,qk-norm"
    stage = "q/k norm"

    def norm(self, x, name):
        if name == "k":
            cached = super().norm(x[:, :, : self.n_feats], name)
            x = np.concatenate([cached, x[:, :, self.n_feats :]], axis=2)
        return super().norm(x, name)


class TileSkippedByItsEnds(Correct):
    """A tile of 16 feats is skipped as hidden whenever its first and last feats are hidden."""

    dtype = "float32"
    block = "mask,bias"
    stage = "mask"

    def feats_mask(self):
        mask = super().feats_mask()
        first = np.arange(self.n_feats) // 16 * 16
        last = np.minimum(first + 15, self.n_feats - 1)
        return mask & (mask[:, first] | mask[:, last])


class MaskBitOrder(Correct):
    """The mask is packed into bytes from the high bit and read from the low bit."""

    dtype = "float16"
    block = "mask"
    stage = "mask"

    def feats_mask(self):
        spare = round_up(self.n_feats, 8) - self.n_feats
        mask = np.pad(super().feats_mask(), ((0, 0), (0, spare)), constant_values=True)
        bits = np.unpackbits(np.packbits(mask, axis=-1), axis=-1, bitorder="little")
        return bits[:, : self.n_feats].astype(bool)


class ScaleFoldedPastBias(Correct):
    """The scale is folded into Wq but not into bq."""

    dtype = "float64"
    block = "bias,scale,mask"
    stage = "bias"

    def queries(self, x, Wq):
        return super().queries(x, Wq * self.scale())

    def scores(self, q, k):
        return q @ k.swapaxes(-1, -2)


class PositionsRestartPerChunk(Correct):
    """Feats are projected in chunks of 192, and each chunk reads the positions from row 0."""

    dtype = "float32"
    block = "positions,layer-norm,feats-only"
    stage = "positions"

    def add_positions(self, x, name):
        if name == "feats" and "feats_pos" in self.options:
            return self.store(x + self.array("feats_pos")[np.arange(self.n_feats) % 192])
        return super().add_positions(x, name)


class GroupIndexByShift(Correct):
    """A head finds its group by a shift, which is wrong unless the group size is a power of two."""

    dtype = "bfloat16"
    block = "grouped-heads,rms-norm"
    stage = "groups"

    def share_heads(self, x, name):
        key_heads = x.shape[1]
        shift = (self.heads // key_heads - 1).bit_length()
        return x[:, np.arange(self.heads) >> shift]


class LatentKeysFromFirstItem(Correct):
    """The latents' keys and values are computed for the first item and reused for the whole batch."""

    dtype = "float32"
    block = "batch,mask"
    stage = "batch"

    def context(self, c, x):
        return super().context(c, np.broadcast_to(x[:1], x.shape))


class ScaleExportedAsHalf(Correct):
    """A scale that is given is stored as a float16 constant."""

    dtype = "float32"
    block = "scale,no-residual"
    stage = "scores"

    def scale(self):
        scale = super().scale()
        return self.wide(np.float16(scale)) if "scale" in self.options else scale


class ResidualAliasesPositions(Correct):
    """The latents' positions are added in place, so the residual carries them to the output."""

    dtype = "float16"
    block = "positions,bias"
    stage = "residual"

    def add_residual(self, out, latents):
        return super().add_residual(out, self.add_positions(latents, "latents"))


FAULTS = {fault.__name__: fault for fault in Correct.__subclasses__()}
