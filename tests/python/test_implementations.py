"""A quick, seeded part of the scorecard: each wrong implementation in one mode, in turn."""

import itertools

import numpy as np
import pytest

from naming import acceptable_names, dtype_of
from resampler_oracle import check, compare
from wrong import MODES, WRONG, Correct, Online

# These fail too seldom to end a run early, or get advice, which takes a second run.
RUNS_TO_THE_END = {"probabilities-in-bfloat", "tensor-float-products", "zero-feats-taken-for-padding"}


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(n, c.modes[i % len(c.modes)], marks=[pytest.mark.long] if n in RUNS_TO_THE_END else [])
        for i, (n, c) in enumerate(WRONG.items())
    ],
)
def test_wrong_code_fails_and_is_not_misnamed(name, mode):
    cases = 300 if name in RUNS_TO_THE_END else None
    report = check(WRONG[name](mode), dtype_of(mode), cases=cases, arrays=True, save_dir=None)
    assert report.verdict == "fail"
    assert set(report.mistakes) <= acceptable_names(name)
    if WRONG[name].is_formula:
        assert set(report.mistakes) == acceptable_names(name)


@pytest.mark.parametrize(("mode", "kernel"), list(zip(MODES, itertools.cycle([Online, Correct]))))
@pytest.mark.long
def test_right_code_passes(kernel, mode):
    cases = None if mode in ("statement", "bfloat16") else 250  # The whole plan takes seconds.
    assert check(kernel(mode), dtype_of(mode), seed=11, cases=cases, arrays=True)


class TermByTerm(Correct):
    """The least accurate way to sum in float32."""

    def dot(self, a, b):
        return sum(a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1]))

    def total(self, e):
        return np.cumsum(e, -1)[..., -1:]


PATTERNS = [
    lambda rng, shape: np.full(shape, rng.uniform(0.1, 1)),
    lambda rng, shape: np.linspace(-1, 1, np.prod(shape)).reshape(shape),
    lambda rng, shape: np.arange(np.prod(shape)).reshape(shape) % 7 / 7 - 0.4,
    lambda rng, shape: rng.random(shape),
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: np.tile(rng.standard_normal(shape[1]), (shape[0], 1)),
    lambda rng, shape: np.eye(*shape),
]


def hand_written_case(seed):
    rng = np.random.default_rng(seed)
    heads, d, feats = rng.choice([1, 2, 8]), rng.choice([16, 64, 256]), rng.choice([1, 5, 60, 700])
    same = rng.integers(len(PATTERNS)) if seed % 3 == 0 else None
    shapes = [(3, d), (feats, d)] + [(d, d)] * 4
    case = [PATTERNS[rng.integers(len(PATTERNS)) if same is None else same](rng, shape) for shape in shapes]
    return *case[:2], *(w * rng.choice([1, 4]) / d for w in case[2:]), heads


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.long
def test_constants_ramps_and_repeats_raise_no_false_alarm(mode):
    kernel = TermByTerm(mode)
    for seed in range(60):
        *matrices, heads = hand_written_case(seed)
        output = kernel(*(m.astype(kernel.dtype) for m in matrices), heads)
        assert compare(output, *matrices, heads, mode).verdict != "fail", seed


@pytest.mark.parametrize(("name", "seed"), [("finite-padding-mask", 3), ("softmax-over-queries", 2)])
def test_float16_coincidences_get_no_name(name, seed):
    report = check(WRONG[name]("float16"), "float16", seed, arrays=True, save_dir=None)
    assert not report and set(report.mistakes) <= acceptable_names(name)
