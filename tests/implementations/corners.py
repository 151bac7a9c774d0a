"""Wrong kernels whose one fault needs two or three large sizes at once. The labels are model-labelled.

`CORNERS[name](mode)` is a fresh callable. `shows_at` is a (latents, feats, heads, head width) where the
fault shows, and `modes` are the types in which it can exceed the rounding. Below, m counts latents, n keys
(feats plus latents) and h heads; dh is the head width.
"""

import math
import re

import numpy as np

from wrong import STORAGE, Correct, Masked, Online, pad_keys, row_max, through

FLOATS = ("float64", "float32", "float16", "bfloat16")
CORNERS = {}


def corner(shows_at, **least):
    """Register a kernel whose faulty path is dispatched from the given least sizes up."""

    def register(cls):
        cls.shows_at, cls.least = shows_at, least
        CORNERS[re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()] = cls
        return cls

    return register


def ceil_to(size, tile):
    return size + -size % tile


class Corner(Correct):
    """Runs the subclass's steps on the shapes dispatched to it, and `Correct` on all others."""

    modes = FLOATS

    def __call__(self, latents, feats, Wq, Wk, Wv, Wo, num_heads):
        self.m, self.n, self.h = len(latents), len(latents) + len(feats), int(num_heads)
        self.dh = len(Wq) // self.h
        taken = all(getattr(self, name) >= size for name, size in self.least.items()) and self.applies()
        return (super().__call__ if taken else Correct(self.mode))(latents, feats, Wq, Wk, Wv, Wo, num_heads)

    def applies(self):
        return True


class SplitKeys(Corner):
    """Flash decoding with no fault. Partial results are indexed (split, head, latent, column)."""

    chunk = 256

    def attend(self, q, k, v):
        parts = []
        for at in range(0, self.n, self.chunk):
            s = self.scores(q, k[:, at : at + self.chunk])
            e = np.exp(s - row_max(s))
            parts.append((row_max(s), self.total(e), e @ v[:, at : at + self.chunk] / self.total(e)))
        top, total, out = map(np.stack, zip(*parts, strict=True))
        weight = self.merge_weights(top, total)
        return self.store((weight * out).sum(0) / weight.sum(0))

    def merge_weights(self, top, total):
        return total * np.exp(top - top.max(0))


# Latents and keys.


@corner((70, 531, 2, 8), m=65, n=513)
class LaterRowTilesLoseLastKey(Corner, Masked):
    """Row tiles after the first reload the remainder key tile with a bound that is one short."""

    def hidden(self, i, j, m, n):
        return (i >= 64) & (j == n - 1) & (n % 128 > 0)


@corner((40, 1100, 2, 8), m=33, n=1025)
class MergeReadsFirstRowTileStats(SplitKeys):
    """The merge indexes the softmax statistics by the row within its tile."""

    def merge_weights(self, top, total):
        return super().merge_weights(top, total)[:, :, np.arange(self.m) % 32]


@corner((60, 1200, 1, 8), m=24, n=257)
class ProbabilityOffsetWraps(Corner):
    """The tiled path reads a head's probabilities through a 16-bit offset."""

    def mix(self, p, v):
        return super().mix(p.reshape(self.h, -1)[:, np.arange(p[0].size) % 65536].reshape(p.shape), v)


@corner((130, 300, 2, 8), m=97, n=321)
class CausalTileSkipLeftOn(Corner, Masked):
    """The large-tile path still skips key tiles wholly above the bottom-right diagonal."""

    def hidden(self, i, j, m, n):
        return j // 32 * 32 > i // 96 * 96 + 95 + n - m


@corner((53, 270, 2, 8), m=49, n=257)
class CornerTileUnmasked(Corner):
    """The tile that is ragged both ways masks only rows, so its zero keys join the softmax."""

    def attend(self, q, k, v):
        out, at = super().attend(q, k, v), self.m // 16 * 16
        out[:, at:] = super().attend(q[:, at:], pad_keys(k, 64), pad_keys(v, 64))
        return out


@corner((130, 700, 2, 8), m=129, n=769)
class DenominatorKeptAcrossRowTiles(Corner):
    """A streaming block that takes a second row tile does not clear its running sum."""

    def total(self, e):
        total = super().total(e)
        total[:, 128:] += total[:, :-128].copy()
        return total


# Keys and head width.


@corner((4, 600, 1, 72), n=257, dh=65)
class RescaleStopsAtColumn64(Corner, Online):
    """A new running maximum rescales only the first register fragment of the output."""

    tile = 256

    def rescale(self, total, out, factor):
        return total * factor, out * np.where(np.arange(self.dh) < 64, factor, 1)


@corner((4, 900, 1, 60), n=385, dh=40)
class KeysBeyondSharedMemory(Corner, Masked):
    """The resident-key path clamps the keys to the 48 Ki elements that fit."""

    def hidden(self, i, j, m, n):
        return j >= 49152 // self.dh


@corner((3, 1404, 1, 48), n=1281, dh=48)
class SplitLengthRoundedDown(Corner, Masked):
    """Four splits of n // 4 keys leave up to three keys out."""

    def hidden(self, i, j, m, n):
        return j >= n // 4 * 4


@corner((4, 200, 1, 112), n=161, dh=97)
class MaskOfTheFullTile(Corner):
    """Wide heads halve the key tile, but loads clamp unmasked in its first half: the last key repeats."""

    def attend(self, q, k, v):
        keys = np.minimum(np.arange(ceil_to(self.n, 32) if self.n % 64 < 32 else self.n), self.n - 1)
        return super().attend(q, k[:, keys], v[:, keys])


@corner((4, 2100, 1, 32), n=513, dh=32)
class ValueOffsetWraps(Corner):
    """The vectorised path reads a head's values through a 16-bit offset."""

    def mix(self, p, v):
        return super().mix(p, v.reshape(self.h, -1)[:, np.arange(v[0].size) % 65536].reshape(v.shape))


@corner((4, 450, 1, 80), n=385, dh=65)
class PipelineDrainsStaleValues(Corner):
    """The three-stage pipeline of widths 65 to 96 does not wait for its last value tile."""

    def applies(self):
        return self.dh <= 96

    def mix(self, p, v):
        j = np.arange(self.n)
        return super().mix(p, v[:, np.where(j // 128 == j[-1] // 128, j - 384, j)])


@corner((4, 1900, 1, 64), n=1793, dh=56)
class LongLoopAccumulatesInHalf(Corner):
    """To save registers, the output accumulator is float16 and is rounded every 16 keys."""

    modes = FLOATS[:2]

    def mix(self, p, v):
        out = np.zeros((self.h, self.m, self.dh), self.acc)
        for at in range(0, self.n, 16):
            out = through(out + p[:, :, at : at + 16] @ v[:, at : at + 16], np.float16)
        return self.store(out)


# Keys and heads.


@corner((4, 600, 9, 4), n=513, h=9)
class SplitMaximaOfEightHeads(SplitKeys):
    """The workspace for the splits' maxima has eight head slots, which later heads alias."""

    def merge_weights(self, top, total):
        return super().merge_weights(top[:, np.arange(self.h) % 8], total)


@corner((4, 1400, 6, 4), n=257, h=5)
class MergeHolds64Partials(SplitKeys):
    """One 64-thread block merges all (split, head) pairs, and ignores those beyond it."""

    chunk = 128

    def merge_weights(self, top, total):
        pair = np.arange(len(top) * self.h).reshape(-1, self.h, 1, 1)
        return super().merge_weights(np.where(pair < max(64, self.h), top, -np.inf), total)


@corner((4, 330, 8, 4), n=321, h=8)
class HeadPairsShareMaximum(Corner):
    """Two heads share a warp and its maximum, so the head with much lower scores underflows."""

    def shift(self, s):
        return np.maximum(row_max(s), row_max(s)[np.minimum(np.arange(self.h) ^ 1, self.h - 1)])


@corner((4, 701, 6, 4), n=641, h=5)
class ValueHeadStrideUnpadded(Corner):
    """Repacked values are written with an even key count per head, and read with the true count."""

    def mix(self, p, v):
        return super().mix(p, pad_keys(v, 2).ravel()[: v.size].reshape(v.shape))


@corner((4, 1600, 7, 4), n=1537, h=7)
class OddHeadMakesOnePass(Corner):
    """Heads go in pairs, and the tail code for an odd head lacks the loop over 1,536-key passes."""

    def softmax(self, s):
        s[self.h // 2 * 2 :, :, 1536:] = -np.inf
        return super().softmax(s)


# Latents and heads.


@corner((120, 5, 14, 4), m=17, h=5)
class PersistentGridMakesOneWave(Corner):
    """The grid is capped at 108 blocks, and none takes a second (head, 16-row tile) item."""

    def merge(self, heads):
        head, row, _ = np.ogrid[: self.h, : self.m, :1]
        return super().merge(np.where(head * math.ceil(self.m / 16) + row // 16 < 108, heads, 0))


@corner((70, 5, 11, 4), m=33, h=9)
class SwizzleAssumesFullHeadGroups(Corner):
    """Blocks are ordered in groups of eight heads, and the short last group misses some row tiles."""

    def merge(self, heads):
        full = self.h // 8 * 8
        head, row, _ = np.ogrid[: self.h, : self.m, :1]
        block = row // 32 * 8 + head - full
        reached = (head < full) | (block < math.ceil(self.m / 32) * (self.h - full))
        return super().merge(np.where(reached, heads, 0))


@corner((90, 5, 12, 4), m=17, h=5)
class RowSumsHold1024Entries(Corner):
    """One thread per (latent, head) writes the softmax sums, and a block has only 1,024."""

    def total(self, e):
        head, row, _ = np.ogrid[: self.h, : self.m, :1]
        return np.where(row * self.h + head < 1024, super().total(e), 1)


@corner((26, 5, 6, 4), m=20, h=6)
class PackedTileStraddlesHeads(Corner):
    """Rows of all heads are packed in tiles of 128, and a tile sees the keys of at most four heads."""

    def scores(self, q, k):
        head, row = np.ogrid[: self.h, : self.m]
        used = np.minimum(head, (head * self.m + row) // 128 * 128 // self.m + 3)
        s = super().scores(q, k)
        for at in range(self.h):
            for other in np.unique(used[at][used[at] != at]):
                rows = used[at] == other
                s[at, rows] = super().scores(q[at, rows][None], k[other][None])[0]
        return s


# Latents and head width.


@corner((48, 5, 1, 88), m=17, dh=65)
class QueryTileLoadFallsShort(Corner):
    """A fixed number of loads fills only 4,096 elements of each 48-row query tile."""

    def scores(self, q, k):
        row, column = np.ogrid[: self.m, : self.dh]
        return super().scores(np.where(row % 48 * self.dh + column < 4096, q, 0), k)


@corner((20, 5, 2, 44), m=16, dh=33)
class MatrixPathScalesByPaddedWidth(Corner):
    """The matrix-unit path pads the head width to 16 and takes the scale from the padded width."""

    def scale(self):
        return 1 / math.sqrt(ceil_to(self.dh, 16))


@corner((75, 5, 1, 50), m=65, dh=41)
class EpilogueDropsLastRowTail(Corner):
    """Four-wide stores are predicated off where they would overrun, losing the last row's tail."""

    def merge(self, heads):
        heads[-1, -1, self.dh // 4 * 4 :] = 0
        return super().merge(heads)


@corner((84, 5, 1, 128), m=81, dh=113)
class SecondWarpGroupScalesTwice(Corner):
    """Queries are scaled in place, and the two warp groups overlap on one column of row 80."""

    def scores(self, q, k):
        q = q.copy()
        q[:, 80, self.dh // 2] *= self.scale()
        return super().scores(q, k)


# Heads and head width.


@corner((4, 5, 14, 40), h=5, dh=24)
class KeyColumnOffsetWraps(Corner):
    """A head's key offset is kept in eight bits, counting pairs of columns."""

    def keys_values(self, context, Wk, Wv):
        k, v = super().keys_values(context, Wk, Wv)
        return k[:, (np.arange(self.h)[:, None] * self.dh % 512 + np.arange(self.dh)).ravel()], v


@corner((4, 5, 10, 78), h=6, dh=20)
class GroupedGemmDropsDepthTail(Corner):
    """Past depth 768 the per-head value GEMM steps by 16 and has no remainder loop."""

    def keys_values(self, context, Wk, Wv):
        depth = max(768, self.d // 16 * 16)
        return self.project(context, Wk), self.project(context[:, :depth], Wv[:depth])


@corner((4, 5, 8, 56), h=8, dh=48)
class GroupedGemmRoundsToTf32(Corner):
    """The grouped query GEMM rounds its operands to 11 bits."""

    modes = FLOATS[:2]

    def queries(self, latents, Wq):
        parts = map(np.frexp, (latents, Wq))
        return self.project(*(np.ldexp(through(fraction, np.float16), power) for fraction, power in parts))


@corner((4, 5, 13, 64), h=13, dh=64)
class Width64SwizzleNotUndone(Corner):
    """The width-64 specialisation leaves two columns swapped in heads after the twelfth."""

    def applies(self):
        return self.dh == 64

    def merge(self, heads):
        heads[12:, :, [55, 63]] = heads[12:, :, [63, 55]]
        return super().merge(heads)


# Three sizes.


@corner((66, 1000, 1, 72), m=65, n=1025, dh=65)
class ScoresSpillToBfloat16(Corner):
    """Scores that no longer fit in registers spill to a bfloat16 buffer."""

    modes = FLOATS[:3]

    def scores(self, q, k):
        return through(super().scores(q, k), STORAGE["bfloat16"])


@corner((64, 800, 11, 4), m=33, n=385, h=5)
class HeadBatchesRoundedDown(Corner):
    """Heads are batched to fit 512 Ki scores, and the short last batch keeps the previous probabilities."""

    def mix(self, p, v):
        batch = min(self.h, max(1, 2**19 // (self.m * self.n)))
        head = np.arange(self.h)
        return super().mix(p[np.where(head < self.h // batch * batch, head, head - batch)], v)


@corner((4, 2100, 6, 36), n=2049, h=6, dh=33)
class ProjectionChunkRepeatsRow(Corner):
    """Keys are projected 2,048 rows at a time, and each later chunk starts with the row before it."""

    def keys_values(self, context, Wk, Wv):
        k, v = super().keys_values(context, Wk, Wv)
        k[2048::2048] = k[2047:-1:2048]
        return k, v


@corner((36, 5, 7, 76), m=33, h=5, dh=33)
class StreamKTileAddsResidualTwice(Corner):
    """Past depth 512 the last output tile is split in depth, and both halves add the residual."""

    def output(self, merged, Wo, latents):
        row, column = np.ogrid[: self.m, : self.d]
        twice = (row // 32 == (self.m - 1) // 32) & (column // 64 == (self.d - 1) // 64) & (self.d > 512)
        return super().output(merged, Wo, np.where(twice, 2 * latents, latents))


@corner((64, 448, 1, 128), m=32, n=256, dh=64)
class AlignedPathSkipsLastRescale(Corner):
    """With no remainder tiles, the peeled last iteration does not rescale the running sum."""

    def applies(self):
        return self.m % 32 == self.n % 64 == self.dh % 32 == 0

    def softmax(self, s):
        e, early = np.exp(s - row_max(s)), s[:, :, :-64]
        return self.store(e / (self.total(np.exp(early - row_max(early))) + self.total(e[:, :, -64:])))


@corner((20, 900, 12, 20), n=897, h=10, dh=17)
class LastHeadSplitsOverlap(Corner):
    """The last head's two halves both include the middle key."""

    def exp(self, x):
        e = np.exp(x)
        e[-1, :, self.n // 2] *= 2
        return e
