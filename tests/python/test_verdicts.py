"""Faults that are smaller than one entry's noise, and correct code that only looks like them."""

import math

import ml_dtypes
import numpy as np
import pytest

from awkward import awkward_case
from cases import random_tensors
from corners import CORNERS
from hardware import HARDWARE, FlushesInTiles, FlushesOperands, FlushesResults
from resampler_oracle import check, compare
from unusual import UNUSUAL
from wrong import STORAGE, WRONG, Correct, Online

UNIT = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
SMALL = {"n_latents": "1-20", "n_feats": "1-300", "heads": "1-4", "head_width": "1-32"}


def faulty(mode, scale=1.0, lost=slice(0, 0), base=Correct):
    class Faulty(base):
        def scale(self):
            return scale * super().scale()

        def context(self, latents, feats):
            rows = super().context(latents, feats)
            kept = np.delete(rows, lost, axis=0)
            return kept if len(kept) else rows

    return Faulty(mode)


def model_case(mode, latents=32, feats=1500, d=640, heads=10):
    return *(x.astype(STORAGE[mode]) for x in random_tensors(latents, feats, d).values()), heads


@pytest.mark.parametrize("mode", UNIT)
@pytest.mark.parametrize(
    ("fault", "names"),
    [
        ({"lost": slice(-32, None)}, ["latents-not-in-kv"]),
        ({"lost": slice(-1, None)}, ["key-dropped"]),
        ({"lost": slice(777, 778)}, []),
        ({"lost": slice(-12, None)}, ["tile-dropped"]),
        ({"scale": 1.03}, ["scale"]),
        ({"scale": 0.97}, ["scale"]),
    ],
)
@pytest.mark.long
def test_faint_faults_fail_at_a_model_shape(mode, fault, names):
    case = model_case(mode)
    report = compare(faulty(mode, **fault)(*case), *case, mode)
    assert (report.verdict, report.mistakes) == ("fail", names)


@pytest.mark.parametrize("mode", UNIT)
@pytest.mark.parametrize("sign", [-1, 1])
def test_check_fails_a_scale_that_is_off_by_8_roundoffs(mode, sign):
    assert check(faulty(mode, 1 + sign * 8 * UNIT[mode]), mode, arrays=True, save_dir=None).verdict == "fail"


@pytest.mark.parametrize("mode", ["bfloat16", "float16", "float32"])
@pytest.mark.long
def test_correct_code_passes_where_errors_are_far_from_independent(mode):
    kernels = [Correct, Online, *(kernel for kernel in UNUSUAL.values() if mode in kernel.modes)]
    for seed in range(40):
        matrices, heads, kinds = awkward_case(seed)
        kernel = kernels[seed % len(kernels)]
        output = kernel(mode)(*(m.astype(STORAGE[mode]) for m in matrices), heads)
        assert compare(output, *matrices, heads, mode).verdict != "fail", (seed, kernel, kinds)


def test_rounding_large_equal_scores_is_not_taken_for_a_scale_error():
    class StoresUnscaledScores(Correct):
        def scores(self, q, k):
            return self.store(self.project(q, k.swapaxes(1, 2)) * self.scale())

    for offset in range(900, 2000, 37):
        latents, feats, Wq, Wk, Wv, Wo = random_tensors(64, 64, 96).values()
        latents[:, 0] = feats[:, 0] = 1
        Wq *= 0.4
        Wq[:, 0] = Wk[:, 0] = Wq[0] = Wk[0] = 0
        Wq[0, 0] = Wk[0, 0] = math.sqrt(offset * 96**0.5)
        case = [x.astype(np.float16) for x in (latents, feats, Wq, Wk, Wv, Wo)]
        assert compare(StoresUnscaledScores("float16")(*case, 1), *case, 1, "float16").verdict != "fail", (
            offset
        )


class Reordered(Correct):
    """(Q Wk^T) X^T and (P X) Wv, whose scores round quite unlike the usual ones."""

    def __call__(self, latents, feats, Wq, Wk, Wv, Wo, heads):
        latents, feats, Wq, Wk, Wv, Wo = (np.float32(x) for x in (latents, feats, Wq, Wk, Wv, Wo))
        rows, Wk, Wv = np.vstack([feats, latents]), np.hsplit(Wk, heads), np.hsplit(Wv, heads)
        merged = []
        for q, wk, wv in zip(np.hsplit(self.project(latents, Wq), heads), Wk, Wv, strict=True):
            s = self.store(self.project(self.project(q, wk.T), rows.T) / math.sqrt(q.shape[1]))
            e = np.exp(s - s.max(1, keepdims=True))
            merged.append(self.project(self.project(self.store(e / e.sum(1, keepdims=True)), rows), wv))
        return self.store(self.project(np.hstack(merged), Wo) + latents)


@pytest.mark.parametrize("kernel", [Reordered("bfloat16"), HARDWARE["tf32-truncated"]("float32")])
def test_a_few_weights_under_a_wide_row_are_not_taken_for_a_scale_error(kernel):
    sizes = {"n_latents": 1, "n_feats": "2-9", "heads": 1, "head_width": 257}
    compute = getattr(kernel, "compute", None)
    for seed in range(3):
        assert check(kernel, kernel.mode, seed, compute=compute, arrays=True, save_dir=None, **sizes)


@pytest.mark.parametrize(("most", "remainder"), [(1024, True), (1021, False)])
@pytest.mark.long
def test_both_tile_paths_are_tried_at_the_top_of_a_named_range(most, remainder):
    right, wrong = Correct("bfloat16"), faulty("bfloat16", lost=slice(-1, None))

    def kernel(*a):
        is_large = len(a[1]) > 800 and a[2].shape[1] == 256
        return (wrong if is_large and bool((len(a[0]) + len(a[1])) % 16) == remainder else right)(*a)

    sizes = {"n_latents": 16, "n_feats": f"1-{most}", "heads": [2, 4], "head_width": [32, 64]}
    assert check(kernel, "bfloat16", arrays=True, save_dir=None, **sizes).verdict == "fail"


def test_centring_the_keys_passes_where_their_mean_is_far_from_the_top_ones():
    assert check(UNUSUAL["centred-keys"]("float32"), "float32", 5, arrays=True, **SMALL)


@pytest.mark.long
def test_a_cap_on_scores_in_a_far_corner_fails():
    class Capped(Correct):
        def scores(self, q, k):
            s = super().scores(q, k)
            return s.clip(-50, 50) if s.shape[0] >= 12 and s.shape[1] > 64 and s.shape[2] > 1024 else s

    sizes = {"heads": 12, "head_width": 8}
    assert check(Capped("bfloat16"), "bfloat16", arrays=True, save_dir=None, **sizes).verdict == "fail"


@pytest.mark.parametrize("name", HARDWARE)
@pytest.mark.long
def test_what_hardware_does_passes(name):
    kernel = HARDWARE[name]
    assert check(kernel(kernel.modes[-1]), kernel.modes[-1], compute=kernel.compute, arrays=True, **SMALL)


@pytest.mark.parametrize("name", UNUSUAL)
@pytest.mark.long
def test_unusual_arithmetic_passes(name):
    mode = UNUSUAL[name].modes[-1 - list(UNUSUAL).index(name) % len(UNUSUAL[name].modes)]
    assert check(UNUSUAL[name](mode), mode, arrays=True, cases=150)


@pytest.mark.parametrize("name", ["rescale-stops-at-column64", "epilogue-drops-last-row-tail"])
@pytest.mark.long
def test_faults_that_need_several_large_sizes_fail(name):
    assert check(CORNERS[name]("bfloat16"), "bfloat16", arrays=True, save_dir=None).verdict == "fail"


@pytest.mark.parametrize("mode", UNIT)
@pytest.mark.long
def test_a_running_sum_in_the_type_fails(mode):
    class NarrowSum(Online):
        tile = 64

        def rescale(self, total, out, factor):
            return total * factor, self.store(out) * factor

    assert check(NarrowSum(mode), mode, arrays=True, save_dir=None, heads=1, head_width=8).verdict == "fail"


@pytest.mark.parametrize("kernel", [FlushesResults, FlushesOperands, FlushesInTiles])
def test_flushed_subnormals_are_named(kernel):
    assert check(kernel("float16"), "float16", arrays=True, save_dir=None).mistakes == ["subnormals-flushed"]


@pytest.mark.parametrize("name", ["tf32-rounded", "tf32-truncated"])
@pytest.mark.long
def test_undeclared_tf32_fails_at_a_width_where_no_entry_shows_it(name):
    case = model_case("float32", 4, 200, 2560, 20)
    output = HARDWARE[name]("float32")(*case)
    report = compare(output, *case)
    assert report.mistakes == ["narrow-precision"] and "--dtype float32 --compute tf32" in str(report)
    assert compare(output, *case, compute="tf32")


def test_a_case_that_overflows_the_type_is_inconclusive():
    case = [x.astype(np.float16) for x in random_tensors(4, 9, 8).values()]
    case[1] *= 300
    case[4] *= 300
    output = Correct("float16")(*case, 2)
    assert not np.isfinite(output).all()
    report = compare(output, *case, 2, "float16")
    assert report.verdict == "inconclusive" and "overflow" in str(report)
    assert compare(output[:1], *case, 2, "float16").verdict == "fail"


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_compare_takes_the_dtype_from_the_output(dtype):
    mode = np.dtype(dtype).name
    case = model_case(mode, 4, 9, 8, 2)
    output = Correct(mode)(*case).astype(dtype)
    assert f"({mode})" in str(report := compare(output, *case)) and report
    assert not compare(output.astype(np.float64), *case)


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float16"}, {"dtype": "float32", "compute": "float32"}, {"dtype": "tf32"}]
)
def test_compute_needs_a_wider_dtype(options):
    with pytest.raises(ValueError, match="compute"):
        check(Correct("float32"), **{"compute": "tf32", **options})


@pytest.mark.parametrize("scale", [0.8, 1.1, 1.3])
def test_a_wrong_scale_is_not_taken_for_a_mistake_that_resembles_it(scale):
    case = model_case("bfloat16", 24, 400)
    assert compare(faulty("bfloat16", scale)(*case), *case, "bfloat16").mistakes == ["scale"]


@pytest.mark.parametrize("name", ["softmax-twice", "softmax-over-heads"])
@pytest.mark.parametrize("shape", [(16, 300, 256, 4), (6, 90, 48, 3)])
def test_one_noisy_case_does_not_blame_the_scale_for_another_fault(name, shape):
    case = model_case("bfloat16", *shape)
    report = compare(WRONG[name]("bfloat16")(*case), *case, "bfloat16")
    assert report.verdict == "fail" and "scale" not in report.mistakes
