"""Implementations of the block with one bug each in an option, and their correct twins.

The labels (wrong or correct, and the kind of each bug) are model-labelled, from the block's definition alone.

`OPTION_FAULTS` maps a name to a class. `cls(mode)` is a fresh callable, `cls.block` its features, `cls.kind`
the option that it gets wrong and `cls.twin` the same code without the bug. The 16-bit modes compute in
float32 and round each stored intermediate.
"""

import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np

OPTION_FAULTS = {}

_STORED = {
    "float64": np.float64,
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
}
_DEFAULTS = {"norm": "layer", "eps": 1e-5, "residual": True, "latents_in_keys": True}


def fault(kind):
    """Register a class under its name in kebab case, with its base class as its twin."""

    def register(cls):
        cls.kind, cls.twin = kind, cls.__base__
        OPTION_FAULTS[re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()] = cls
        return cls

    return register


# Correct code paths


class Block:
    """Hidden scores set to -inf, repeated key heads, norms and biases fused and rounded once.

    Rows are (item, row, column), heads are (item, head, row, column) and visibility is (item, 1, 1, key).
    A `name` is "latents", "feats", "q", "k", "v" or "o".
    """

    def __init__(self, mode):
        self.mode, self.stored = mode, _STORED[mode]
        self.work = np.float64 if mode == "float64" else np.float32

    def __call__(self, latents, feats, Wq, Wk, Wv, Wo, num_heads, **options):
        given = dict(options, latents=latents, feats=feats, Wq=Wq, Wk=Wk, Wv=Wv, Wo=Wo)
        self.args = _DEFAULTS | {key: self.load(value) for key, value in given.items() if value is not None}
        self.num_heads, self.head_width = num_heads, Wq.shape[1] // num_heads
        batched = latents.ndim == 3
        latents, feats = (self.args[key] if batched else self.args[key][None] for key in ("latents", "feats"))
        mask = np.reshape(self.args.get("mask", np.ones(feats.shape[:2], bool)), feats.shape[:2])
        with np.errstate(all="ignore"):
            out = self.forward(latents, feats, mask)
            return (out if batched else out[0]).astype(np.float16 if self.mode == "float16" else self.work)

    def load(self, value):
        is_float_array = isinstance(value, np.ndarray) and value.ndim and value.dtype != bool
        return value.astype(self.work, copy=False) if is_float_array else value

    def store(self, x):
        return x.astype(self.stored, copy=False).astype(self.work, copy=False)

    def forward(self, latents, feats, mask):
        self.n_latents, self.n_feats = latents.shape[1], feats.shape[1]
        x, c = self.norm(latents, "latents"), self.norm(feats, "feats")
        rows = SimpleNamespace(latents=latents, feats=feats, x=x, c=c)
        rows.xp, rows.cp = self.place(x, "latents"), self.place(c, "feats")
        q = self.heads(self.project(self.query_rows(rows), "q"), "q")
        k = self.heads(self.project(self.key_rows(rows), "k"), "k")
        v = self.heads(self.project(self.value_rows(rows), "v"), "v")
        heads = self.grouped(q, k, v, self.visible(mask)[:, None, None])
        return self.finish(self.project(self.merge(heads), "o"), rows)

    def norm(self, x, name):
        weight, bias = self.norm_parameters(name)
        if weight is None:
            return x
        x = self.centre(x)
        return self.affine(self.divide(x, self.mean_square(x), self.eps(name)), weight, bias)

    def norm_parameters(self, name):
        return self.args.get(f"{name}_norm_weight"), self.args.get(f"{name}_norm_bias", 0.0)

    def eps(self, name):
        return float(self.args["eps"])

    def mean(self, x):
        return x.mean(-1, keepdims=True)

    def centre(self, x):
        return x if self.args["norm"] == "rms" else x - self.mean(x)

    def mean_square(self, x):
        return self.mean(x * x)

    def divide(self, x, mean_square, eps):
        return x / np.sqrt(mean_square + eps)

    def affine(self, x, weight, bias):
        return self.store(x * weight + bias)

    def positions(self, name):
        return self.args.get(f"{name}_pos")

    def place(self, x, name):
        positions = self.positions(name)
        return x if positions is None else self.store(x + positions)

    def join(self, c, x):
        return np.concatenate([c, x], 1) if self.args["latents_in_keys"] else c

    def query_rows(self, rows):
        return rows.xp

    def key_rows(self, rows):
        return self.join(rows.cp, rows.xp)

    def value_rows(self, rows):
        return self.join(rows.c, rows.x)

    def visible(self, mask):
        return self.join(mask, np.ones((len(mask), self.n_latents), bool))

    def bias(self, name):
        return self.args.get(f"b{name}", 0.0)

    def project(self, x, name):
        return self.store(x @ self.args[f"W{name}"] + self.bias(name))

    def split(self, x):
        return x.reshape(*x.shape[:2], -1, self.head_width).swapaxes(1, 2)

    def heads(self, x, name):
        return self.norm(self.split(x), name)

    def merge(self, heads):
        return heads.swapaxes(1, 2).reshape(len(heads), self.n_latents, -1)

    def key_head(self, key_heads, name):
        return np.arange(self.num_heads) // (self.num_heads // key_heads)

    def grouped(self, q, k, v, visible):
        if k.shape[1] != self.num_heads:
            k, v = k[:, self.key_head(k.shape[1], "k")], v[:, self.key_head(v.shape[1], "v")]
        return self.attend(q, k, v, visible)

    def scale(self):
        return float(self.args.get("scale", self.head_width**-0.5))

    def scores(self, q, k):
        return q @ k.swapaxes(-1, -2) * self.scale()

    def hide(self, scores, visible):
        return np.where(visible, scores, -np.inf)

    def softmax(self, scores, visible):
        scores = self.hide(scores, visible)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def attend(self, q, k, v, visible):
        return self.store(self.store(self.softmax(self.scores(q, k), visible)) @ v)

    def finish(self, out, rows):
        return self.store(out + rows.latents) if self.args["residual"] else out


class Stepwise(Block):
    """Every step of a norm is stored (sums stay wide), and a bias is added to the stored product."""

    def mean(self, x):
        return self.store(super().mean(x))

    def centre(self, x):
        return self.store(super().centre(x))

    def mean_square(self, x):
        return self.mean(self.store(x * x))

    def divide(self, x, mean_square, eps):
        return self.store(x / self.store(np.sqrt(self.store(mean_square + eps))))

    def affine(self, x, weight, bias):
        return self.store(self.store(x * weight) + bias)

    def project(self, x, name):
        return self.store(self.store(x @ self.args[f"W{name}"]) + self.bias(name))


class Online(Block):
    """Online softmax over tiles of keys, with a guard for rows that have seen no visible key yet."""

    tile = 64

    def tiles(self, visible):
        return [slice(start, start + self.tile) for start in range(0, visible.shape[-1], self.tile)]

    def tile_visible(self, visible, tile):
        return visible[..., tile]

    def shift(self, top):
        return np.where(np.isneginf(top), 0, top)

    def attend(self, q, k, v, visible):
        top = np.full((*q.shape[:-1], 1), -np.inf, self.work)
        total, out = np.zeros_like(top), np.zeros_like(q)
        for tile in self.tiles(visible):
            scores = self.hide(self.scores(q, k[:, :, tile]), self.tile_visible(visible, tile))
            previous, top = top, np.maximum(top, scores.max(-1, keepdims=True))
            shift = self.shift(top)
            weights, decay = np.exp(scores - shift), np.exp(previous - shift)
            total = total * decay + weights.sum(-1, keepdims=True)
            out = out * decay + self.store(weights) @ v[:, :, tile]
        return self.store(out / total)


# Twins: a code path and the features that it is checked under


class Masked(Block):
    """The plain path with a mask."""

    block = "mask"


class AdditiveMask(Block):
    """Hides a key by adding the type's lowest finite number to its score."""

    block = "batch,mask"

    def stand_in(self):
        return float(ml_dtypes.finfo(self.stored).min)

    def hide(self, scores, visible):
        return scores + np.where(visible, 0, self.stand_in()).astype(self.work)


class OnlineCross(Online):
    """Online softmax over the feats alone."""

    block = "mask,feats-only"


class SplitKeys(Block):
    """Attends to each run of 128 keys separately, then merges the runs by their log-sum-exp."""

    block = "batch,mask,grouped-heads"
    empty_log_sum = -np.inf

    def attend(self, q, k, v, visible):
        parts, log_sums = [], []
        for start in range(0, k.shape[2], 128):
            run = slice(start, start + 128)
            scores = self.hide(self.scores(q, k[:, :, run]), visible[..., run])
            top = scores.max(-1, keepdims=True)
            empty = np.isneginf(top)
            weights = np.exp(scores - np.where(empty, 0, top))
            total = np.where(empty, 1, weights.sum(-1, keepdims=True))
            parts.append(self.store(weights) @ v[:, :, run] / total)
            log_sums.append(np.where(empty, self.empty_log_sum, top.astype(np.float64) + np.log(total)))
        shares = np.exp(np.stack(log_sums) - np.max(log_sums, 0))
        return self.store((shares * np.stack(parts)).sum(0) / shares.sum(0))


class FusedNorms(Block):
    """The plain path with layer norms and biases."""

    block = "bias,layer-norm"


class StepwiseRms(Stepwise):
    """Stepwise RMS norms of rows and of grouped heads."""

    block = "grouped-heads,rms-norm,qk-norm"


class ScaledQueries(Stepwise):
    """Stepwise layer norms, with the scale put on Q before the product."""

    block = "bias,layer-norm,qk-norm,scale"

    def scores(self, q, k):
        return self.store(q * self.scale()) @ k.swapaxes(-1, -2)


class FoldedGroups(Block):
    """Reshapes the query heads of a group into extra rows, so K and V are never repeated."""

    block = "grouped-heads,bias,scale"

    def unfold(self, out):
        return out.reshape(len(out), self.num_heads, self.n_latents, self.head_width)

    def grouped(self, q, k, v, visible):
        return self.unfold(self.attend(q.reshape(*k.shape[:2], -1, self.head_width), k, v, visible))


class Positioned(Block):
    """The plain path with positions and no residual."""

    block = "layer-norm,positions,no-residual"


class OtherWidth(Block):
    """The plain path over feats of their own width."""

    block = "bias,layer-norm,feats-only,feats-width"


class OnlineFull(Online):
    """Online softmax with many options at once."""

    block = "batch,mask,grouped-heads,bias,layer-norm,qk-norm,positions,scale"
    tile = 128


class Packed(Block):
    """Gathers each item's visible keys and attends to them without a mask."""

    block = "batch,mask,rms-norm,positions,no-residual,feats-only,feats-width"

    def gather(self, visible, name):
        return np.flatnonzero(visible)

    def attend(self, q, k, v, visible):
        out = np.zeros_like(q)
        for i, seen in enumerate(visible[:, 0, 0]):
            keys, values = k[i][:, self.gather(seen, "k")], v[i][:, self.gather(seen, "v")]
            out[i] = super().attend(q[i], keys, values, True)
        return out


# Masks


@fault("mask")
class MaskInverted(Masked):
    """True is read as padding, as in a key padding mask."""

    def visible(self, mask):
        return super().visible(~mask)


@fault("mask")
class MaskAsLength(Masked):
    """The mask is reduced to a count, which assumes padding on the right."""

    def visible(self, mask):
        return super().visible(np.arange(self.n_feats) < mask.sum(-1, keepdims=True))


@fault("mask")
class MaskEndInclusive(Masked):
    """The first feat of the trailing padding is visible: <= where < was meant."""

    def visible(self, mask):
        end = (mask * np.arange(1, self.n_feats + 1)).max(-1, keepdims=True)
        return super().visible(mask | (np.arange(self.n_feats) == end))


@fault("mask")
class MaskPaddedOnWrongSide(Masked):
    """The mask is laid out for [latents; feats] while the keys are [feats; latents]."""

    def visible(self, mask):
        return np.roll(super().visible(mask), self.n_latents, -1)


@fault("mask")
class MaskAfterSoftmax(Masked):
    """Hidden weights are zeroed after the softmax, and the rest are not renormalised."""

    def softmax(self, scores, visible):
        return super().softmax(scores, True) * visible


@fault("mask")
class MaskAfterMaximum(Masked):
    """The row maximum includes hidden keys, so a high hidden score makes the visible weights underflow."""

    def softmax(self, scores, visible):
        weights = np.exp(scores - scores.max(-1, keepdims=True)) * visible
        return weights / np.maximum(weights.sum(-1, keepdims=True), np.finfo(self.work).tiny)


@fault("mask")
class MaskMultipliesScores(Masked):
    """Hidden scores become 0, not -inf."""

    def hide(self, scores, visible):
        return scores * visible


@fault("mask")
class EmptyMaskShowsAll(Masked):
    """A guard against empty rows unmasks an all-false mask, although the latents are still keys."""

    def visible(self, mask):
        return super().visible(mask | ~mask.any(-1, keepdims=True))


@fault("mask")
class MaskTailWordUnpacked(Masked):
    """Masks longer than a word are packed 32 feats at a time, and the last partial word stays all ones."""

    def visible(self, mask):
        packed = max(32, self.n_feats // 32 * 32)
        return super().visible(mask | (np.arange(self.n_feats) >= packed))


@fault("mask")
class MaskCachedByShape(Masked):
    """The expanded mask is cached by shape, so a later call of that shape gets an earlier call's mask."""

    def __init__(self, mode):
        super().__init__(mode)
        self.cache = {}

    def visible(self, mask):
        return self.cache.setdefault((mask.shape, self.n_latents), super().visible(mask))


@fault("mask")
class MaskOnlyOnFirstQueryTile(Masked):
    """The one-row mask is not broadcast to later tiles of queries: latents from 64 on see every feat."""

    def hide(self, scores, visible):
        return super().hide(scores, visible | (np.arange(self.n_latents) >= 64)[:, None])


@fault("mask")
class StandInTenThousand(AdditiveMask):
    """Adds -10000, which a hidden key with a far higher score overcomes."""

    def stand_in(self):
        return -1e4


@fault("mask")
class StandInHundred(AdditiveMask):
    """Adds -100, as some windowed attention does."""

    def stand_in(self):
        return -100.0


@fault("mask")
class BoolMaskAdded(AdditiveMask):
    """The boolean mask is taken for an additive one, so visible keys merely gain 1."""

    def hide(self, scores, visible):
        return scores + visible


@fault("mask")
class MaskOfFirstItem(AdditiveMask):
    """The mask's batch stride is 0."""

    def visible(self, mask):
        return super().visible(np.broadcast_to(mask[:1], mask.shape))


@fault("mask")
class MaskTiledOverHeads(AdditiveMask):
    """The mask is tiled, not interleaved, along the flattened (item, head) axis."""

    def hide(self, scores, visible):
        tiled = np.tile(visible, (self.num_heads, 1, 1, 1))
        return super().hide(scores, tiled.reshape(len(visible), self.num_heads, 1, -1))


@fault("mask")
class HiddenFirstTileUnguarded(OnlineCross):
    """A wholly hidden first tile computes -inf - -inf, and the NaN stays in the running sums."""

    def shift(self, top):
        return top


@fault("mask")
class StopsAtHiddenTile(OnlineCross):
    """The first wholly hidden tile after a visible one is taken for the end of the keys."""

    def tiles(self, visible):
        kept = []
        for tile in super().tiles(visible):
            if visible[..., tile].any():
                kept.append(tile)
            elif kept:
                break
        return kept


@fault("mask")
class TileVisibleByItsEnds(OnlineCross):
    """A whole tile whose first and last keys are visible takes the path without a mask."""

    def tile_visible(self, visible, tile):
        seen = visible[..., tile]
        return seen | (seen[..., :1] & seen[..., -1:]) if seen.shape[-1] == self.tile else seen


@fault("mask")
class MaskOffsetWraps(OnlineCross):
    """The offset into the mask is kept in 8 bits, so keys from 256 on reuse the start of the mask."""

    def tile_visible(self, visible, tile):
        return visible[..., np.arange(tile.start, min(tile.stop, visible.shape[-1])) % 256]


@fault("mask")
class HiddenSplitKeepsWeight(SplitKeys):
    """A wholly hidden run of keys leaves its log-sum-exp at 0, so it takes a share in the merge."""

    empty_log_sum = 0.0


@fault("mask")
class EmptyItemSkipped(SplitKeys):
    """An item without a visible feat exits early with zero heads, although its latents are keys."""

    def attend(self, q, k, v, visible):
        return super().attend(q, k, v, visible) * visible[..., : self.n_feats].any(-1, keepdims=True)


@fault("mask")
class TilesSkippedByFirstItem(OnlineFull):
    """Tiles that are wholly hidden in the first item are skipped for every item."""

    def tiles(self, visible):
        return [tile for tile in super().tiles(visible) if visible[0, ..., tile].any()]


@fault("mask")
class ValuesNotGathered(Packed):
    """K is compacted to the visible feats, while V is only cut to their count."""

    def gather(self, visible, name):
        return np.arange(visible.sum()) if name == "v" else super().gather(visible, name)


@fault("mask")
class MaskAsOneSpan(Packed):
    """Everything from the first visible feat to the last is gathered, holes included."""

    def gather(self, visible, name):
        seen = super().gather(visible, name)
        return np.arange(seen[0], seen[-1] + 1)


# Norms


@fault("norm")
class UnbiasedVariance(FusedNorms):
    """The variance divides by n - 1."""

    def mean_square(self, x):
        return super().mean_square(x) * (x.shape[-1] / max(x.shape[-1] - 1, 1))


@fault("norm")
class EpsOutsideRoot(FusedNorms):
    """Divides by std + eps."""

    def divide(self, x, mean_square, eps):
        return x / (np.sqrt(mean_square) + eps)


@fault("norm")
class FeatsUseLatentsNorm(FusedNorms):
    """The latents' weight and bias serve both norms."""

    def norm_parameters(self, name):
        return super().norm_parameters("latents" if name == "feats" else name)


@fault("norm")
class NormBiasBeforeWeight(FusedNorms):
    """Computes (x + bias) * weight."""

    def affine(self, x, weight, bias):
        return self.store((x + bias) * weight)


@fault("norm")
class VarianceCountsPadding(FusedNorms):
    """Rows are zero-padded to a multiple of 32 columns, and each pad adds mean^2 to the sum of squares."""

    def centre(self, x):
        self.row_mean = self.mean(x)
        return x - self.row_mean

    def mean_square(self, x):
        return super().mean_square(x) + self.row_mean**2 * (-x.shape[-1] % 32 / x.shape[-1])


@fault("norm")
class StatisticsOfFirstColumns(FusedNorms):
    """The statistics come from the first block of 256 columns alone."""

    def mean(self, x):
        return super().mean(x[..., :256])


@fault("norm")
class RmsSubtractsMean(StepwiseRms):
    """The RMS norm is a layer norm without a bias."""

    def centre(self, x):
        return self.store(x - self.mean(x))


@fault("norm")
class RmsWeightPlusOne(StepwiseRms):
    """The weight is read as an offset from 1."""

    def affine(self, x, weight, bias):
        return super().affine(x, self.store(1 + weight), bias)


@fault("norm")
class QkNormAcrossHeads(StepwiseRms):
    """Q and K are normed over the whole row before the split into heads."""

    def norm_parameters(self, name):
        weight, bias = super().norm_parameters(name)
        if weight is not None and name in ("q", "k"):
            weight = np.tile(weight, self.args[f"W{name}"].shape[1] // self.head_width)
        return weight, bias

    def heads(self, x, name):
        return self.split(self.norm(x, name))


@fault("norm")
class QkNormDefaultEps(StepwiseRms):
    """The norms of Q and K keep a default eps of 1e-6."""

    def eps(self, name):
        return 1e-6 if name in ("q", "k") else super().eps(name)


@fault("norm")
class QkNormWeightsSwapped(ScaledQueries):
    """Q and K exchange their norm weights, which shows only through Q's norm bias."""

    def norm_parameters(self, name):
        other = {"q": "k", "k": "q"}.get(name, name)
        return super().norm_parameters(other)[0], super().norm_parameters(name)[1]


@fault("norm")
class OnePassVariance(ScaledQueries):
    """The variance is the difference of two stored moments, which cancels on rows with a large mean."""

    def centre(self, x):
        self.variance = np.maximum(self.store(super().mean_square(x) - self.store(self.mean(x) ** 2)), 0)
        return super().centre(x)

    def mean_square(self, x):
        return self.variance


@fault("norm")
class LatentKeysSkipKNorm(OnlineFull):
    """Only the keys that come from feats are normed."""

    def heads(self, x, name):
        heads = super().heads(x, name)
        if name == "k":
            return np.concatenate([heads[:, :, : self.n_feats], self.split(x)[:, :, self.n_feats :]], 2)
        return heads


# Biases


@fault("bias")
class QueryBiasDropped(FusedNorms):
    """bq is dropped as if it cancelled in the softmax, which only bk does."""

    def bias(self, name):
        return 0.0 if name == "q" else super().bias(name)


@fault("bias")
class KeyBiasOnFeatsOnly(FusedNorms):
    """The latents' keys are projected without bk, so it no longer cancels."""

    def bias(self, name):
        if name == "k":
            return super().bias(name) * (np.arange(self.n_feats + self.n_latents) < self.n_feats)[:, None]
        return super().bias(name)


@fault("bias")
class OutputBiasPerSplit(FusedNorms):
    """The output projection is split into runs of 128 inner columns, and each run adds bo."""

    def bias(self, name):
        return super().bias(name) * (-(-len(self.args["Wo"]) // 128) if name == "o" else 1)


@fault("bias")
class KeyBiasDroppedBeforeNorm(ScaledQueries):
    """bk is dropped as redundant although K is normed after it."""

    def bias(self, name):
        return 0.0 if name == "k" else super().bias(name)


@fault("bias")
class BiasWithoutTileOffset(OtherWidth):
    """Every tile of 64 output columns reads the first 64 entries of its bias."""

    def bias(self, name):
        bias = np.atleast_1d(super().bias(name)).astype(self.work)
        return bias[np.arange(len(bias)) % 64]


@fault("bias")
class ValueBiasTiledOverGroups(FoldedGroups):
    """bv is moved after the attention and tiled, not interleaved, over the query heads."""

    def bias(self, name):
        return 0.0 if name == "v" else super().bias(name)

    def merge(self, heads):
        merged = super().merge(heads)
        return self.store(merged + np.resize(super().bias("v"), merged.shape[-1]))


# Grouped heads


@fault("groups")
class GroupsByRemainder(SplitKeys):
    """Head i reads key head i % key heads: tile where repeat was meant."""

    def key_head(self, key_heads, name):
        return np.arange(self.num_heads) % key_heads


@fault("groups")
class GroupsByShift(SplitKeys):
    """The division by the group size is a shift, right only for powers of two."""

    def key_head(self, key_heads, name):
        shift = int(self.num_heads // key_heads).bit_length() - 1
        return np.minimum(np.arange(self.num_heads) >> shift, key_heads - 1)


@fault("groups")
class GroupsDivideByKeyHeads(StepwiseRms):
    """Head i reads key head i // key heads, not i // group size."""

    def key_head(self, key_heads, name):
        return np.arange(self.num_heads) // key_heads % key_heads


@fault("groups")
class ValueHeadsWrapAtSixteen(OnlineFull):
    """Grouped heads are launched 16 at a time, and V's head index lacks the launch's offset."""

    def key_head(self, key_heads, name):
        index = super().key_head(key_heads, name)
        return index[np.arange(self.num_heads) % 16] if name == "v" else index


@fault("groups")
class GroupsUnfoldedLatentMajor(FoldedGroups):
    """Rows folded as (head, latent) are unfolded as (latent, head)."""

    def unfold(self, out):
        return super().unfold(out.reshape(*out.shape[:2], self.n_latents, -1, self.head_width).swapaxes(2, 3))


# Positions


@fault("positions")
class PositionsReachValues(Positioned):
    """K and V are projected from the same rows."""

    def value_rows(self, rows):
        return self.key_rows(rows)


@fault("positions")
class LatentKeysLackPositions(Positioned):
    """latents_pos reaches Q but not K."""

    def key_rows(self, rows):
        return self.join(rows.cp, rows.x)


@fault("positions")
class PositionsBeforeNorm(Positioned):
    """The keys' feats get their positions before the norm."""

    def key_rows(self, rows):
        return self.join(self.norm(self.place(rows.feats, "feats"), "feats"), rows.xp)


@fault("positions")
class PositionsClampedToTable(Positioned):
    """Positions go through a table of 512 rows, and later rows get its last entry."""

    def positions(self, name):
        table = super().positions(name)
        return None if table is None else table[np.minimum(np.arange(len(table)), 511)]


@fault("positions")
class PositionsCountVisibleFeats(Packed):
    """Positions are indexed after packing, so a feat gets the position of its rank among the visible."""

    def forward(self, latents, feats, mask):
        self.rank = np.maximum(mask.cumsum(-1) - 1, 0)
        return super().forward(latents, feats, mask)

    def positions(self, name):
        table = super().positions(name)
        return table[self.rank] if name == "feats" and table is not None else table


# Scale


@fault("scale")
class ScaleIgnored(FoldedGroups):
    """The default scale is used whatever is given."""

    def scale(self):
        return self.head_width**-0.5


@fault("scale")
class ScaleOnTopOfDefault(ScaledQueries):
    """Q is scaled, and the attention then applies its own 1/sqrt(head width)."""

    def scores(self, q, k):
        return super().scores(q, k) * self.head_width**-0.5


@fault("scale")
class ScaleBeforeQNorm(ScaledQueries):
    """The scale is put on Q before its norm, which undoes it."""

    def heads(self, x, name):
        return super().heads(self.store(x * self.scale()) if name == "q" else x, name)

    def scores(self, q, k):
        return q @ k.swapaxes(-1, -2)


@fault("scale")
class ScaleMissesQueryBias(FoldedGroups):
    """The scale is folded into the product with Wq but not into bq."""

    def project(self, x, name):
        if name == "q":
            return self.store(x @ self.args["Wq"] * self.scale() + self.bias(name))
        return super().project(x, name)

    def scores(self, q, k):
        return q @ k.swapaxes(-1, -2)


@fault("scale")
class DefaultScaleFromKeyHeads(SplitKeys):
    """The default scale takes the head width for Wq's columns over the number of key heads."""

    def scale(self):
        return (self.num_heads * self.head_width**2 / self.args["Wk"].shape[1]) ** -0.5


# Residual


@fault("residual")
class ResidualAlwaysAdded(Positioned):
    """residual=False is ignored."""

    def finish(self, out, rows):
        return self.store(out + rows.latents)


@fault("residual")
class ResidualInTailColumns(Packed):
    """After the whole tiles of 64 columns, the remainder loop adds the residual unconditionally."""

    def finish(self, out, rows):
        tail = np.arange(out.shape[-1]) >= max(64, out.shape[-1] // 64 * 64)
        return self.store(out + rows.latents * tail)


@fault("residual")
class ResidualOfNormedLatents(FusedNorms):
    """The norm overwrites the latents that the residual reads."""

    def finish(self, out, rows):
        return self.store(out + rows.x)


@fault("residual")
class ResidualIncludesPositions(OnlineFull):
    """The residual is the latents plus their positions."""

    def finish(self, out, rows):
        return self.store(out + self.place(rows.latents, "latents"))


# Which rows are keys, and their width


@fault("keys")
class LatentsAlwaysKeys(OnlineCross):
    """latents_in_keys=False is ignored."""

    def join(self, c, x):
        return np.concatenate([c, x], 1)


@fault("keys")
class LatentsCutFromKeysTwice(OnlineCross):
    """The key count loses the number of latents although they were never appended."""

    def join(self, c, x):
        return c[:, : self.n_feats - self.n_latents] if self.n_feats > self.n_latents else c


@fault("keys")
class LatentKeysNotNormed(FusedNorms):
    """The latents join the keys as given, before their norm."""

    def key_rows(self, rows):
        return self.join(rows.cp, rows.latents)


@fault("keys")
class FeatsCutToLatentsWidth(OtherWidth):
    """The projections of K and V stop at the latents' width."""

    def project(self, x, name):
        if name in ("k", "v"):
            x = x * (np.arange(x.shape[-1]) < len(self.args["Wq"]))
        return super().project(x, name)


@fault("keys")
class FeatsNormDividesByLatentsWidth(Packed):
    """The feats' sum of squares is divided by the latents' width."""

    def mean(self, x):
        return x.sum(-1, keepdims=True) / len(self.args["Wq"])


# Batches


@fault("batch")
class LatentsOfFirstItem(AdditiveMask):
    """The latents are taken to be shared, so every item's queries come from the first."""

    def query_rows(self, rows):
        return np.broadcast_to(rows.xp[:1], rows.xp.shape)


@fault("batch")
class FeatsWrapAtSixteenItems(SplitKeys):
    """Items are launched 16 at a time, and the feats lack the launch's offset."""

    def forward(self, latents, feats, mask):
        return super().forward(latents, feats[np.arange(len(feats)) % 16], mask)


@fault("batch")
class MaskStrideCountsLatents(AdditiveMask):
    """The mask's batch stride is the number of keys, not of feats."""

    def visible(self, mask):
        index = np.arange(len(mask))[:, None] * (self.n_feats + self.n_latents) + np.arange(self.n_feats)
        return super().visible(mask.take(index, mode="wrap"))


@fault("batch")
class PositionsOnFirstItemOnly(OnlineFull):
    """The positions are added over their own length, so they are not broadcast to later items."""

    def place(self, x, name):
        return np.concatenate([super().place(x[:1], name), x[1:]])
