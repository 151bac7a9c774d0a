"""Model-written kernels, made from the formula alone. The plan of cases has not been fitted to them.

WRONG and RIGHT map a name to make(mode), which returns
forward(latents, feats, Wq, Wk, Wv, Wo, heads).

Sizes: n latents, m keys (feats + latents), h heads, w head width, d = h * w.
Inputs, Q, K, V, the unnormalised weights, the head outputs and the result are
rounded to the mode's type. Scores, statistics and sums stay in float32 (float64
for float64). A fault never reads out of bounds: unwritten memory reads as zero.
"""

from functools import cached_property

import ml_dtypes
import numpy as np

_TYPES = {"float64": np.float64, "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
_LOG2E = 1.4426950408889634

WRONG = {}
RIGHT = {}


def _cdiv(a, b):
    return -(-a // b)


def _tiles(size, tile):
    return [slice(i, min(i + tile, size)) for i in range(0, size, tile)]


def _even(size, count):
    return _tiles(size, _cdiv(size, count))


def _sum(parts):
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total = total + part
    return total


def _tree(items, join):
    while len(items) > 1:
        items = [join(items[i : i + 2]) for i in range(0, len(items), 2)]
    return items[0]


def _merge(parts):
    """Join (accumulator, row maximum, row sum) triples into one."""
    top = np.maximum.reduce([p[1] for p in parts])
    gains = [np.exp(p[1] - top) for p in parts]
    return (
        _sum(g * p[0] for g, p in zip(gains, parts, strict=True)),
        top,
        _sum(g * p[2] for g, p in zip(gains, parts, strict=True)),
    )


def _norm(part):
    return part[0] / part[2]


class _Call:
    """One call's operands and the correct stages. q, k and v are (h, rows, w)."""

    def __init__(self, mode, latents, feats, Wq, Wk, Wv, Wo, heads):
        self.store = _TYPES[mode]
        self.acc = np.float64 if mode == "float64" else np.float32
        self.lat, self.Wq, self.Wk, self.Wv, self.Wo = (
            np.asarray(a, dtype=self.acc) for a in (latents, Wq, Wk, Wv, Wo)
        )
        self.n, self.d = self.lat.shape
        self.x = np.concatenate([np.asarray(feats, dtype=self.acc).reshape(-1, self.d), self.lat])
        self.m, self.h = len(self.x), int(heads)
        self.f, self.w = self.m - self.n, self.d // self.h
        self.scale = self.w**-0.5

    def round(self, a):
        return a.astype(self.store, copy=False).astype(self.acc, copy=False)

    def split(self, a):
        return a.reshape(len(a), self.h, self.w).transpose(1, 0, 2)

    def concat(self, o):
        return self.round(o).transpose(1, 0, 2).reshape(self.n, self.d)

    def project(self, a, weight):
        return self.split(self.round(a @ weight))

    @cached_property
    def q(self):
        return self.project(self.lat, self.Wq)

    @cached_property
    def k(self):
        return self.project(self.x, self.Wk)

    @cached_property
    def v(self):
        return self.project(self.x, self.Wv)

    def scores(self, keys):
        s = self.q @ self.k[:, keys].transpose(0, 2, 1)
        s *= self.scale
        return s

    def weigh(self, s, v):
        """The triple for scores s, which it overwrites."""
        top = s.max(-1, keepdims=True)
        s -= top
        p = np.exp(s, out=s)
        return self.round(p) @ v, top, p.sum(-1, keepdims=True)

    def part(self, keys=slice(None)):
        lo, hi, _ = keys.indices(self.m)
        blocks = [slice(i, min(i + 2048, hi)) for i in range(lo, hi, 2048)]
        return _merge([self.weigh(self.scores(b), self.v[:, b]) for b in blocks])

    def parts(self, count):
        return [self.part(keys) for keys in _even(self.m, count)]

    def attend(self, keys=slice(None)):
        return _norm(self.part(keys))

    def finish(self, o):
        return self.concat(o) @ self.Wo + self.lat

    def correct(self):
        return self.finish(self.attend())


def _register(table, body, when=None):
    def make(mode):
        def forward(latents, feats, Wq, Wk, Wv, Wo, heads):
            c = _Call(mode, latents, feats, Wq, Wk, Wv, Wo, heads)
            return c.round(body(c) if when is None or when(c) else c.correct())

        forward.__doc__ = body.__doc__
        return forward

    make.__doc__ = body.__doc__
    make.when = when
    table[body.__name__.replace("_", "-")] = make
    return body


def _wrong(when):
    return lambda body: _register(WRONG, body, when)


def _right(body):
    return _register(RIGHT, body)


# Faults: latents with keys.


@_wrong(lambda c: c.n > 64 and c.m > 2048)
def split_workspace_lacks_query_tile(c):
    """n > 64 and m > 2048: later query tiles read the first tile's partial for the last of 4 splits."""
    parts = c.parts(4)
    parts[-1] = tuple(a[:, np.arange(c.n) % 64] for a in parts[-1])
    return c.finish(_norm(_merge(parts)))


@_wrong(lambda c: c.n > 32 and c.m > 4096)
def key_cursor_not_rewound(c):
    """n > 32 and m > 4096: query tiles after the first start at the last of 4 key splits."""
    parts = c.parts(4)
    o = _norm(_merge(parts))
    o[:, 32:] = _norm(parts[-1])[:, 32:]
    return c.finish(o)


@_wrong(lambda c: c.n > 128 and c.m > 1024)
def row_sum_not_reset(c):
    """n > 128 and m > 1024: a persistent block carries its row sums into its next 128-row tile."""
    acc, _, total = c.part()
    for i in range(128, c.n, 128):
        rows = min(128, c.n - i)
        total[:, i : i + rows] += total[:, i - 128 : i - 128 + rows]
    return c.finish(acc / total)


@_wrong(lambda c: c.n >= 96 and c.f > 512 and c.m <= 4096)
def two_source_loop_omits_latents(c):
    """n >= 96, feats > 512 and m <= 4096: the copy-free, unsplit path never visits the latent keys."""
    return c.finish(c.attend(slice(0, c.f)))


@_wrong(lambda c: c.n > 48 and c.n % 32 != 0 and c.m > 1024)
def merge_skips_ragged_query_tile(c):
    """n > 48, n % 32 != 0 and m > 1024: the merge grid rounds down, so tail rows keep split 0."""
    parts = c.parts(2)
    o = _norm(_merge(parts))
    tail = c.n // 32 * 32
    o[:, tail:] = _norm(parts[0])[:, tail:]
    return c.finish(o)


# Faults: head width with keys.


@_wrong(lambda c: c.w >= 96 and c.m > 4096)
def merge_covers_64_channels(c):
    """w >= 96 and m > 4096: the merge handles two channels a lane, so the rest keep split 0."""
    parts = c.parts(8)
    o = _norm(_merge(parts))
    o[..., 64:] = _norm(parts[0])[..., 64:]
    return c.finish(o)


@_wrong(lambda c: c.w >= 128 and c.m > 1024)
def spilled_accumulator_not_rescaled(c):
    """w >= 128 and m > 1024: channels from 64 on miss the rescale when the running maximum grows."""
    state = None
    for keys in _tiles(c.m, 128):
        part = c.part(keys)
        if state is None:
            state = part
            continue
        new = _merge([state, part])
        new[0][..., 64:] = state[0][..., 64:] + np.exp(part[1] - new[1]) * part[0][..., 64:]
        state = new
    return c.finish(_norm(state))


@_wrong(lambda c: c.w > 128 and c.m > 512)
def tile_halved_but_stride_kept(c):
    """w > 128 and m > 512: the key tile shrinks to 32 to fit shared memory, but still advances by 64."""
    keep = np.arange(c.m) % 64 < 32
    c.k, c.v, c.m = c.k[:, keep], c.v[:, keep], int(keep.sum())
    return c.correct()


@_wrong(lambda c: c.w > 64 and 0 < c.w % 64 <= 32 and c.m > 2048)
def split_path_scales_by_padded_width(c):
    """w > 64, w % 64 in 1..32 (80, 96) and m > 2048: the split path scales by w rounded up to 64s."""
    c.scale = (_cdiv(c.w, 64) * 64) ** -0.5
    return c.correct()


# Faults: heads with keys.


@_wrong(lambda c: c.h > 16 and c.m > 1024)
def split_statistics_hold_16_heads(c):
    """h > 16 and m > 1024: the merge reads the row sums and maxima of head % 16."""
    source = np.arange(c.h) % 16
    return c.finish(_norm(_merge([(a, t[source], s[source]) for a, t, s in c.parts(4)])))


@_wrong(lambda c: c.h > 8 and c.m > 4096)
def head_by_split_grid_capped(c):
    """h > 8 and m > 4096: heads x 8 splits is capped at 64 blocks, so late splits never run."""
    parts = c.parts(8)
    for i, (acc, top, total) in enumerate(parts[1:], 1):
        lost = i * c.h + np.arange(c.h) >= 64
        acc[lost], top[lost], total[lost] = 0, -np.inf, 0
    return c.finish(_norm(_merge(parts)))


@_wrong(lambda c: c.h >= 12 and c.m > 2048)
def partials_read_head_major(c):
    """h >= 12 and m > 2048: partials are written [split][head] and read [head][split]."""
    fields = [np.stack(a).reshape(c.h, 2, c.n, -1) for a in zip(*c.parts(2), strict=True)]
    return c.finish(_norm(_merge([tuple(a[:, i] for a in fields) for i in range(2)])))


# Faults: latents with heads or head width.


@_wrong(lambda c: c.h > 8 and c.n > 128)
def head_by_query_grid_capped(c):
    """h > 8 and n > 128: heads x 32-row tiles is capped at 40 blocks with no grid-stride loop."""
    o = c.attend()
    o[np.arange(c.h)[:, None] * _cdiv(c.n, 32) + np.arange(c.n) // 32 >= 40] = 0
    return c.finish(o)


@_wrong(lambda c: c.h >= 16 and c.n > 64)
def swizzle_not_undone_for_values(c):
    """h >= 16 and n > 64: odd 64-row tiles read V from the swizzled neighbouring head."""
    q, v = c.q, c.v
    odd = np.arange(c.n) // 64 % 2 == 1
    o = np.empty_like(q)
    c.q = q[:, ~odd]
    o[:, ~odd] = c.attend()
    c.q, c.v = q[:, odd], v[np.minimum(np.arange(c.h) ^ 1, c.h - 1)]
    o[:, odd] = c.attend()
    return c.finish(o)


@_wrong(lambda c: c.w >= 96 and c.n > 64)
def query_prefetch_loads_64_channels(c):
    """w >= 96 and n > 64: later query tiles refresh 64 channels and keep the first tile's others."""
    c.q[..., 64:] = c.q[:, np.arange(c.n) % 64, 64:]
    return c.correct()


@_wrong(lambda c: c.w >= 128 and c.n > 32)
def wide_epilogue_stores_half_the_rows(c):
    """w >= 128 and n > 32: with twice the warps a row, only 32 rows of each 64-row tile are stored."""
    o = c.attend()
    o[:, np.arange(c.n) % 64 >= 32] = 0
    return c.finish(o)


# Faults: heads with head width, and model width with another size.


@_wrong(lambda c: c.h > 8 and c.w > 64)
def head_group_offset_assumes_64(c):
    """h > 8 and w > 64: the K offset of each group of 8 heads assumes a head width of 64."""
    flat = c.round(c.x @ c.Wk)
    starts = [i // 8 * 512 + i % 8 * c.w for i in range(c.h)]
    c.k = np.stack([flat[:, s : s + c.w] for s in starts])
    return c.correct()


@_wrong(lambda c: c.d > 512 and c.n > 64)
def residual_added_by_both_splits(c):
    """d > 512 and n > 64: both halves of the split-K output product add the residual past row 64."""
    out = c.correct()
    out[64:] += c.lat[64:]
    return out


@_wrong(lambda c: c.d >= 1024 and c.m > 2048)
def value_pipeline_not_drained(c):
    """d >= 1024 and m > 2048: the large-tile V projection leaves out its last two 64-deep stages."""
    c.v = c.project(c.x[:, :-128], c.Wv[:-128])
    return c.correct()


@_wrong(lambda c: c.d > 256 and c.m > 4096)
def fused_kv_panel_reuses_key_weights(c):
    """d > 256 and m > 4096: the fused KV projection reads Wk for the last 256-column panel of V."""
    last = (c.d - 1) // 256 * 256
    c.Wv = np.concatenate([c.Wv[:, :last], c.Wk[:, last:]], axis=1)
    return c.correct()


# Faults: three sizes at once.


@_wrong(lambda c: c.n > 32 and c.w > 32 and c.m > 512)
def value_double_buffer_one_behind(c):
    """n > 32, w > 32 and m > 512: every fourth 64-key tile uses the V tile before it."""
    keys = np.arange(c.m)
    c.v = c.v[:, np.where(keys // 64 % 4 == 3, keys - 64, keys)]
    return c.correct()


@_wrong(lambda c: c.n >= 64 and c.h >= 8 and c.m > 1024)
def merge_starts_before_last_split(c):
    """n >= 64, h >= 8 and m > 1024: the last head's arrival counter fires one of 4 splits early."""
    parts = c.parts(4)
    o = _norm(_merge(parts))
    o[-1] = _norm(_merge(parts[:-1]))[-1]
    return c.finish(o)


@_wrong(lambda c: c.h >= 8 and c.w >= 64 and c.m > 2048)
def base_two_path_lacks_log2e(c):
    """h >= 8, w >= 64 and m > 2048: the specialised kernel uses exp2 without the log2(e) factor."""
    c.scale /= _LOG2E
    return c.correct()


@_wrong(lambda c: c.n > 32 and c.h > 8 and c.w > 32)
def output_staging_overlaps_next_head(c):
    """n > 32, h > 8 and w > 32: past row 32 and head 8, the last 16 channels come from the head before."""
    o = c.attend()
    o[8:, 32:, -16:] = o[7:-1, 32:, -16:].copy()
    return c.finish(o)


@_wrong(lambda c: c.n > 128 and c.w >= 64 and c.m > 4096)
def merge_ignores_split_maxima(c):
    """n > 128, w >= 64 and m > 4096: the merge rescales the 16 splits' sums but not their accumulators."""
    parts = c.parts(16)
    return c.finish(_sum(p[0] for p in parts) / _merge(parts)[2])


@_wrong(lambda c: c.n >= 64 and c.h >= 16 and c.m > 512)
def unsplit_launch_keeps_split_length(c):
    """n >= 64, h >= 16 and m > 512: a full grid turns off the 2-way split, yet reads only half the keys."""
    return c.finish(c.attend(slice(0, _cdiv(c.m, 2))))


@_wrong(lambda c: c.n >= 64 and c.w > 64 and c.m > 1024)
def score_slices_overwrite(c):
    """n >= 64, w > 64 and m > 1024: odd 128-key tiles keep only the last 64-channel slice of Q.K."""
    c.k[:, np.arange(c.m) // 128 % 2 == 1, : (c.w - 1) // 64 * 64] = 0
    return c.correct()


@_wrong(lambda c: c.h > 8 and c.w >= 128 and c.m > 512)
def accumulator_kept_between_heads(c):
    """h > 8, w >= 128 and m > 512: 8 persistent blocks keep their accumulator for their next head."""
    acc, _, total = c.part()
    for i in range(8, c.h):
        acc[i] += acc[i - 8]
    return c.finish(acc / total)


@_wrong(lambda c: c.n > 64 and c.h > 8 and c.m > 4096)
def overflow_wave_normalised_twice(c):
    """n > 64, h > 8 and m > 4096: rows past 64 of heads past 8 merge splits that were already normalised."""
    parts = c.parts(4)
    for acc, _, total in parts:
        acc[8:, 64:] /= total[8:, 64:]
    return c.finish(_norm(_merge(parts)))


@_wrong(lambda c: c.n >= 128 and c.h >= 8 and c.w >= 64)
def large_tile_fragment_rows_swapped(c):
    """n >= 128, h >= 8 and w >= 64: the 128-row tile's last warp swaps rows r and r + 8 on store."""
    rows = np.arange(c.n)
    swap = (rows % 128 >= 112) & (rows < c.n // 128 * 128)
    return c.finish(c.attend()[:, np.where(swap, rows ^ 8, rows)])


# Correct kernels.


@_right
def base_two_online(c):
    """Online softmax in base 2 over 384-key tiles, ending with a multiply by the reciprocal."""
    acc, top, total = 0, -np.inf, 0
    for keys in _tiles(c.m, 384):
        s = c.scores(keys)
        new = np.maximum(top, s.max(-1, keepdims=True))
        p, gain = np.exp2((s - new) * _LOG2E), np.exp2((top - new) * _LOG2E)
        acc = acc * gain + c.round(p) @ c.v[:, keys]
        top, total = new, total * gain + p.sum(-1, keepdims=True)
    return c.finish(acc * (1 / total))


@_right
def reversed_running_mean(c):
    """Visits key tiles last to first and keeps the output normalised after each one."""
    o = top = total = None
    for keys in reversed(_tiles(c.m, 500)):
        a, t, s = c.part(keys)
        if o is None:
            o, top, total = a / s, t, s
            continue
        new = np.maximum(top, t)
        old, gain = total * np.exp(top - new), np.exp(t - new)
        top, total = new, old + s * gain
        o = o * (old / total) + a * (gain / total)
    return c.finish(o)


@_right
def tree_merged_splits(c):
    """Merges 37 key splits pairwise in a binary tree."""
    return c.finish(_norm(_tree(c.parts(37), _merge)))


@_right
def interleaved_splits(c):
    """Deals keys round-robin to 7 lanes and merges the lanes at the end."""
    lanes = [slice(i, None, 7) for i in range(min(7, c.m))]
    return c.finish(_norm(_merge([c.weigh(c.scores(b), c.v[:, b]) for b in lanes])))


@_right
def latents_first_two_source(c):
    """Attends to the latents and the feats separately, and blends the two normalised results."""
    if c.f == 0:
        return c.correct()
    own, image = c.part(slice(c.f, None)), c.part(slice(0, c.f))
    _, top, total = _merge([own, image])
    return c.finish(_sum(_norm(p) * (p[2] * np.exp(p[1] - top) / total) for p in (own, image)))


@_right
def absorbed_projections(c):
    """Computes (Q Wk^T) X^T and (P X) Wv in the sum type, unless that costs far more than K and V."""
    if c.n * c.h > 2 * c.d and c.n * c.h * c.m * c.d > 1 << 30:
        return c.correct()
    query = ((c.q * c.scale) @ c.split(c.Wk).transpose(0, 2, 1)).reshape(-1, c.d)
    mixed = _norm(_merge([c.weigh(query @ c.x[b].T, c.x[b]) for b in _tiles(c.m, 2048)]))
    return c.finish(mixed.reshape(c.h, c.n, c.d) @ c.split(c.Wv))


@_right
def ones_column_denominator(c):
    """Gets the row sum from a column of ones appended to V, so it sums the rounded weights."""
    parts = []
    for keys in _tiles(c.m, 1024):
        v = c.v[:, keys]
        a, top, _ = c.weigh(c.scores(keys), np.concatenate([v, np.ones_like(v[..., :1])], -1))
        parts.append((a[..., :-1], top, a[..., -1:]))
    return c.finish(_norm(_merge(parts)))


@_right
def lazy_rescale(c):
    """Moves the softmax reference only when a tile's maximum exceeds it by more than 2."""
    acc, ref, total = 0, None, 0
    for keys in _tiles(c.m, 256):
        s = c.scores(keys)
        top = s.max(-1, keepdims=True)
        if ref is None:
            ref = top
        new = np.where(top - ref > 2, top, ref)
        p, gain = np.exp(s - new), np.exp(ref - new)
        acc = acc * gain + c.round(p) @ c.v[:, keys]
        ref, total = new, total * gain + p.sum(-1, keepdims=True)
    return c.finish(acc / total)


@_right
def split_depth_products(c):
    """Splits every projection's inner dimension, and sums Wo head by head, last first."""

    def project(a, weight):
        return c.split(c.round(_sum(a[:, b] @ weight[b] for b in reversed(_even(c.d, 3)))))

    c.q, c.k, c.v = project(c.lat, c.Wq), project(c.x, c.Wk), project(c.x, c.Wv)
    o = c.concat(c.attend())
    return _sum(o[:, b] @ c.Wo[b] for b in reversed(_tiles(c.d, c.w))) + c.lat


@_right
def compensated_transposed(c):
    """Forms K Q^T with Q prescaled in the sum type, and adds the key tiles by Kahan summation."""
    query = (c.q * c.scale).transpose(0, 2, 1)
    parts = [
        c.weigh(np.ascontiguousarray((c.k[:, b] @ query).transpose(0, 2, 1)), c.v[:, b])
        for b in _tiles(c.m, 768)
    ]
    top = np.maximum.reduce([p[1] for p in parts])
    total = lost = 0
    for a, t, s in parts:
        term = np.concatenate([a, s], -1) * np.exp(t - top) - lost
        new = total + term
        total, lost = new, (new - total) - term
    return c.finish(total[..., :-1] / total[..., -1:])


assert len(WRONG) == 30 and len(RIGHT) == 10
