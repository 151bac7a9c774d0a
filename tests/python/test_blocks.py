"""`check --block`, through each way of reaching the code under test."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import unlisted
from cases import EXAMPLES, GOLDENS, NAMES, write
from options import OPTION_FAULTS
from resampler_oracle import check, compare, exact, fast

EXAMPLE = EXAMPLES / "solution_options.py"
EVERYTHING = "batch,mask,grouped-heads,bias,layer-norm,qk-norm,positions,scale"
SMALL = {"n_latents": "1-6", "n_feats": "1-150", "heads": "1-6", "head_width": "1-8"}
FEW = ("--cases", 40, "--n-latents", "1-3", "--n-feats", "1-9", "--heads", "1-4", "--head-width", "1-4")
TWINS = sorted({(fault.twin, fault.block) for fault in OPTION_FAULTS.values()}, key=str)
ONE_OF_EACH_KIND = {fault.kind: name for name, fault in reversed(OPTION_FAULTS.items())}


@pytest.mark.parametrize("turn", range(len(TWINS)))
def test_correct_code_passes(turn):
    (twin, block), mode = TWINS[turn], ("bfloat16", "float32", "float16")[turn % 3]
    report = check(twin(mode), mode, block=block, arrays=True, cases=80, **SMALL)
    assert report and set(report.options) >= set(block.split(","))


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND.values())
def test_wrong_code_fails(name):
    fault = OPTION_FAULTS[name]
    report = check(
        fault("bfloat16"), "bfloat16", block=fault.block, arrays=True, save_dir=None, cases=40, **SMALL
    )
    assert report.verdict == "fail"


@pytest.mark.parametrize(
    ("block", "keys"),
    [
        ("idefics2", "mask latents_norm_weight feats_norm_weight norm eps"),
        ("qk-norm", "q_norm_weight q_norm_bias k_norm_weight k_norm_bias norm eps"),
        ("bias,scale,feats-width,no-residual", "bq bk bv bo scale residual latents_in_keys"),
        (["batch", "positions"], "latents_pos feats_pos"),
    ],
)
def test_the_code_gets_every_key_of_its_block_and_no_other(block, keys):
    def strict(latents, feats, *rest, **options):
        assert set(options) == set(keys.split())
        assert latents.ndim == feats.ndim == 2 + (block in ("idefics2", ["batch", "positions"]))
        assert options.get("eps") in (None, 1e-6 if block == "idefics2" else 1e-5)
        for key, value in options.items():
            assert np.isscalar(value) or value.dtype == (bool if key == "mask" else np.float32)
        return fast(latents, feats, *rest, **options)

    assert check(strict, "float32", block=block, arrays=True, cases=60, **SMALL)


def test_limits_and_pinned_numbers():
    def strict(latents, feats, Wq, Wk, *rest, **options):
        assert (len(feats), feats.shape[2], options["scale"], options["eps"]) in [
            (n, 7, -0.3, 1e-3) for n in (2, 3)
        ]
        assert Wk.shape[1] * rest[-1] == 2 * Wq.shape[1]
        return exact(latents, feats, Wq, Wk, *rest, **options)

    limits = {"batch": [2, 3], "key_heads": 2, "feats_width": 7, "scale": -0.3, "eps": 1e-3, "cases": 40}
    assert check(
        strict, block="batch,grouped-heads,feats-width,scale,rms-norm", arrays=True, **SMALL, **limits
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--block masks", "'masks' is not one of batch, mask"),
        ("--block layer-norm,rms-norm", "exclude each other"),
        (
            "--block scale --scale 1e-6 --dtype float16",
            "--scale: 1e-06 is too small to make cases for in float16",
        ),
        ("--block qk-norm --eps 1e-300 --dtype float32", "--eps: 1e-300 is too small"),
        ("--batch 2", "--batch needs batch in --block"),
        ("--block mask --eps 1e-6", "--eps needs a norm"),
        ("--block scale --scale big", "--scale: expected a number"),
        ("--block grouped-heads --heads 4 --key-heads 3", "none of them divides"),
        ("--block feats-only --n-feats 0-3", "--n-feats: sizes must be from 1"),
    ],
)
def test_bad_usage(oracle, words, message):
    assert message in oracle("check", EXAMPLE, *words.split(), code=2).stderr


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 2**-10), ("float32", -1e-12)])
def test_cases_at_the_least_scale_and_eps_are_finite(dtype, scale):
    for block in (EVERYTHING, "scale,qk-norm"):
        assert check(fast, dtype, block=block, scale=scale, eps=1e-30, arrays=True, cases=150, **SMALL)


def test_only_feats_make_a_batch():
    case = {name: np.eye(2) for name in NAMES[:6]} | {"num_heads": 1, "mask": np.array([1, 0])}
    with_axes = case | {"mask": case["mask"][None], "latents": case["latents"][None]}
    assert exact(**with_axes).tolist() == exact(**case).tolist()


def test_an_ignored_mask_over_zero_rows_is_not_taken_for_padding():
    rng = np.random.default_rng(0)
    case = {name: rng.standard_normal((64, 64)) / 8 for name in NAMES[2:6]} | {"num_heads": 4}
    mask = np.arange(112) < 80
    case |= {
        "latents": rng.standard_normal((16, 64)),
        "feats": rng.standard_normal((112, 64)) * mask[:, None],
    }
    assert compare(fast(**case), **case, mask=mask, dtype="bfloat16").mistakes == ["mask-wrong"]


def test_a_dropped_batch_axis_and_a_changed_option_fail():
    options = {"dtype": "float64", "arrays": True, "save_dir": None, "cases": 20, **SMALL}
    assert "wrong shape" in str(check(lambda *a: fast(*a)[0], block="batch", batch=1, **options))

    def inverts_in_place(*a, mask):
        mask ^= True
        return fast(*a, mask=~mask)

    assert check(inverts_in_place, block="mask", **options).mistakes == ["arguments-changed"]


@pytest.mark.parametrize("block", [EVERYTHING, "rms-norm,qk-norm,no-residual,feats-width"])
def test_the_example_as_a_file_and_over_the_line_protocol(oracle, block):
    assert "Options: " in oracle("check", EXAMPLE, "--block", block, "--python", sys.executable, *FEW).stdout
    server = f"""if True:
        import json, sys
        sys.path.insert(0, {str(EXAMPLES)!r})
        from solution_options import resampler_forward
        for line in sys.stdin:
            print(resampler_forward(**json.loads(line)).tolist(), flush=True)
    """
    oracle("check", "--block", block, *FEW, "--", sys.executable, "-Bc", server)


def test_a_failure_is_shrunk_and_replayed_with_its_block(oracle):
    text = EXAMPLE.read_text()
    path = write("mine.py", text.replace('given("feats_pos")', "0"))
    words = ("--block", EVERYTHING, "--eps", 1e-6, "--python", sys.executable, *FEW, "--json", "-")
    report = json.loads(oracle("check", path, *words, code=1).stdout)
    case = json.loads(Path(report["counterexample"]).read_text())
    assert np.size(case["feats"]) <= 2 and np.any(case["feats_pos"]) and case["eps"] == 1e-6
    assert subprocess.run(report["replay"], shell=True, capture_output=True).returncode == 1
    write(path, text)
    assert subprocess.run(report["replay"], shell=True, capture_output=True).returncode == 0


def test_generate_and_compare(oracle):
    oracle("generate", "cases", "--block", EVERYTHING, "--dtype", "float16", "--format", "safetensors", *FEW)
    Path("outputs").mkdir()
    for path in Path("cases").iterdir():
        with safe_open(path, "numpy") as file:
            case = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            case |= {key: text if key == "norm" else float(text) for key, text in file.metadata().items()}
        assert case["mask"].dtype == bool
        np.save(f"outputs/{path.stem}.npy", fast(**case).astype("f2"))
    report = json.loads(oracle("compare", "cases", "outputs", "--dtype", "float16", "--json", "-").stdout)
    assert ",".join(report["options"]) == EVERYTHING


def test_goldens_go_only_to_code_that_has_their_options(oracle):
    def cases(*words):
        words = ("--golden", GOLDENS, "--python", sys.executable, "--json", "-", *words)
        return json.loads(oracle("check", EXAMPLE, *words).stdout)["cases"]

    assert cases() > cases("--block", "mask,batch") > cases("--block", "layer-norm") > 0
    words = ("--case", GOLDENS / "bias.json", "--block", "mask")
    assert "is not a case of --block mask" in oracle("check", EXAMPLE, *words, code=2).stderr


def test_a_pass_lists_only_the_options_that_were_at_work():
    case = {name: np.eye(2) for name in NAMES[:6]} | {
        "num_heads": 1,
        "mask": [1, 1],
        "bq": [0, 0],
        "scale": 2,
    }
    assert compare(exact(**case), **case).options == ["scale"]


def test_overriding_a_presets_size_leaves_its_d_alone(oracle):
    words = ("--preset", "ip-adapter-plus", "--heads", 1, "--n-feats", 1, "--cases", 1)
    oracle("generate", "cases", *words)
    assert np.shape(json.loads(next(Path("cases").iterdir()).read_text())["Wq"]) == (1280, 64)


def test_the_example_runs_generated_cases_with_their_options(oracle):
    oracle(
        "generate",
        "cases",
        "--block",
        "idefics2",
        "--dtype",
        "float32",
        "--cases",
        12,
        "--format",
        "safetensors",
    )
    subprocess.run([sys.executable, EXAMPLES / "run_cases.py", "cases", "outputs"], check=True)
    oracle("compare", "cases", "outputs", "--dtype", "float32")


def test_a_given_scale_that_passes_through_float16_fails():
    def kernel(*arguments, scale):
        return fast(*arguments, scale=float(np.float16(scale)))

    assert check(kernel, "float32", block="scale", cases=40, arrays=True, save_dir=None).mistakes == ["scale"]


def test_a_sum_of_squares_that_overflows_float16_is_caught():
    class SumInHalf(unlisted.Correct):
        def standardise(self, x, o):
            squares = self.store((x * x).sum(-1, keepdims=True))
            return x / np.sqrt(squares / x.shape[-1] + o.eps)

    limits = {"n_latents": 2, "n_feats": "1-20", "heads": 8, "head_width": 64, "cases": 30}
    for forward, verdict in ((unlisted.Correct, "pass"), (SumInHalf, "fail")):
        report = check(forward("float16"), "float16", block="rms-norm", arrays=True, save_dir=None, **limits)
        assert report.verdict == verdict
