"""What a report claims, advises and offers as a replay is true."""

import json
import subprocess
import sys

import numpy as np
import pytest

from cases import EXAMPLES, wrapped_solution, write
from hardware import HARDWARE
from resampler_oracle import check, compare, fast
from test_verdicts import SMALL, faulty, model_case
from wrong import MODES, WRONG, Correct, Online


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.long
def test_faults_at_the_claimed_size_fail_a_check(mode):
    def run(kernel):
        return check(kernel, None if mode == "statement" else mode, arrays=True, save_dir=None, **SMALL)

    report = run(Online(mode))
    assert report and report.smallest_scale_error < 0.032 and report.fewest_lost_keys == 1
    for factor in (1 + report.smallest_scale_error, 1 - report.smallest_scale_error):
        assert run(faulty(mode, factor, base=Online)).verdict == "fail"
    for lost in (slice(0, 1), slice(-1, None)):
        right, wrong = Online(mode), faulty(mode, lost=lost, base=Online)
        assert (
            run(lambda *a, r=right, w=wrong: (w if len(a[0]) + len(a[1]) >= 320 else r)(*a)).verdict == "fail"
        )


@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        ("bfloat16", (8, 300, 256, 4)),
        ("bfloat16", (2, 3000, 64, 2)),
        ("float32", (3, 50, 16, 2)),
        ("float32", (8, 300, 256, 4)),
    ],
)
def test_faults_at_the_claimed_size_fail_a_comparison(mode, shape):
    case = model_case(mode, *shape)
    report = compare(Correct(mode)(*case), *case, mode)
    error, keys = report.smallest_scale_error, report.fewest_lost_keys
    faults = [{"scale": 1 + error}, {"scale": 1 - error}] if error else []
    faults += [{"lost": slice(0, keys)}, {"lost": slice(-keys, None)}] if keys else []
    assert faults
    for fault in faults:
        assert compare(faulty(mode, **fault)(*case), *case, mode).verdict == "fail", fault


def test_a_pass_says_which_sizes_did_not_meet():
    report = check(fast, "float64", arrays=True, cases=40)
    assert "of the pairs" in report.not_tried[0] and "71 of 71 pairs" not in str(report)
    assert len(json.loads(report.to_json())["shapes"]) > 20


def test_one_exposed_form_does_not_clear_a_mistake():
    # No float16 score is as low as the stand-in of -1e5, though clamps and higher stand-ins are exposed.
    assert "softmax-range" in check(Correct("float16"), "float16", arrays=True, **SMALL).not_exposable


def test_no_condition_is_drawn_from_one_failing_shape():
    report = check(
        lambda *a: fast(*a) + (len(a[1]) == 777),
        "float64",
        arrays=True,
        save_dir=None,
        heads=1,
        head_width=4,
        n_latents=2,
    )
    assert report.verdict == "fail" and "it fails only" not in str(report)


class Capped(Correct):
    def __init__(self, cap):
        super().__init__("float32")
        self.cap = cap

    def scores(self, q, k):
        return self.cap * np.tanh(super().scores(q, k) / self.cap)


@pytest.mark.parametrize("kernel", [Capped(50), Capped(1e7), WRONG["polynomial-exp"]("float32")])
def test_errors_with_structure_get_no_advice(kernel):
    case = model_case("float32", 8, 100, 64, 2)
    for report in (
        check(kernel, "float32", arrays=True, save_dir=None, **SMALL),
        compare(kernel(*case), *case),
    ):
        assert "--" not in str(report) and "narrow-precision" not in report.mistakes


@pytest.mark.parametrize("name", ["tf32-truncated", "autocast-bfloat"])
def test_advice_is_given_only_if_it_works(name):
    kernel = HARDWARE[name]("float32")

    def also_wrong_on_the_largest_shape(*a):
        return kernel(*a) * (2 if len(a[1]) == 300 and len(a[2]) == 128 and len(a[0]) == 20 else 1)

    options = {"arrays": True, "save_dir": None, **SMALL}
    assert f"--compute {kernel.compute}" in str(check(kernel, "float32", **options))
    assert "--compute" not in str(check(also_wrong_on_the_largest_shape, "float32", **options))


def test_a_race_fails_and_differing_bits_do_not():
    rng = np.random.default_rng(0)

    def atomics(latents, feats, *rest):
        return Correct("float32")(latents, rng.permutation(feats), *rest)

    seen = set()

    def races_on_a_repeat(latents, feats, *rest):
        is_repeat = feats.tobytes() in seen and len(feats) > 128
        seen.add(feats.tobytes())
        return atomics(latents, feats[1:] if is_repeat and rng.random() < 0.01 else feats, *rest)

    assert check(atomics, "float32", arrays=True, **SMALL)
    assert check(races_on_a_repeat, "float32", arrays=True, save_dir=None, **SMALL).mistakes == [
        "not-deterministic"
    ]


def test_a_slow_drift_is_state():
    calls = {}

    def drifts(*a):
        calls[a[1].tobytes()] = count = calls.get(a[1].tobytes(), -1) + 1
        return fast(*a) * (1 + 1e-7 * count * (len(a[1]) > 128))

    assert check(drifts, "float32", arrays=True, save_dir=None, **SMALL).mistakes == ["state-between-calls"]


REPLAYED = {
    "inside the limits": "assert len(a[0]) > 1 and len(a[2]) == 4 * a[6]; "
    "return right(*a[:5], a[5][::FAULT], a[6])",
    "state": "first = right.__dict__.setdefault(len(a[2]), a[2:6]); "
    "return right(*a[:2], *(first if FAULT < 0 else a[2:6]), a[6])",
    "chance": "import random; return right(*a[:5], a[5][:: FAULT if random.random() < 0.3 else 1], a[6])",
    "overflow": "is_small = max(map(max, a[2])) < 99; "
    "return right(*a) if FAULT > 0 or is_small else [[1e999] * len(a[2])] * len(a[0])",
}


@pytest.mark.parametrize("contract", [(), ("--dtype", "bfloat16", "--rounded")])
@pytest.mark.parametrize("fault", REPLAYED)
def test_a_replay_fails_until_the_code_is_fixed(oracle, fault, contract):
    path = wrapped_solution(REPLAYED[fault].replace("FAULT", "-1"))
    limits = "--n-latents 2-3 --n-feats 1-9 --heads 1-2 --head-width 4 --cases 80 --seed 5".split()  # noqa: SIM905
    first = json.loads(oracle("check", path, *limits, *contract, "--json", "-", code=1).stdout)
    again = subprocess.run(first["replay"], shell=True, capture_output=True, text=True)
    assert again.returncode == 1 and "AssertionError" not in again.stdout
    wrapped_solution(REPLAYED[fault].replace("FAULT", "1"))
    assert subprocess.run(first["replay"], shell=True, capture_output=True).returncode == 0


def test_too_slow_is_not_a_wrong_answer(oracle):
    output = oracle(
        "check", EXAMPLES / "solution.py", "--preset", "open-flamingo", "--timeout", 1, code=3
    ).stdout
    assert output.startswith("INCONCLUSIVE") and "too slow" in output


def test_a_hang_on_large_cases_alone_fails(oracle):
    text = (EXAMPLES / "solution_numpy.py").read_text()
    text += "\nimport time\nright = resampler_forward\n"
    text += "resampler_forward = lambda *a: time.sleep(99) if len(a[1]) > 60000 else right(*a)\n"
    words = ("--python", sys.executable, "--timeout", 3, "--heads", 1, "--head-width", 4)
    assert "timed out" in oracle("check", write("hangs.py", text), *words, code=1).stdout
