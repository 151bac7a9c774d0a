"""generate, compare and safetensors, against files that the official package writes and reads."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save, save_file

import resampler_oracle
from cases import GOLDENS, NAMES, arguments, golden, random_tensors, write
from wrong import WRONG, Correct

TYPES = {"float64": np.float64, "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def run_folder(implementation):
    for path in Path("cases").iterdir():
        with safe_open(path, "numpy") as file:
            output = implementation(*map(file.get_tensor, NAMES[:6]), int(file.metadata()["num_heads"]))
        write(f"outputs/{path.name}", save({"output": output[None].astype(implementation.dtype, order="C")}))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.long
def test_a_round_trip_through_folders(oracle, dtype):
    oracle("generate", "cases", "--format", "safetensors", "--dtype", dtype, "--cases", 40)
    oracle("generate", "text", "--dtype", dtype, "--cases", 40)
    assert len(paths := sorted(Path("cases").iterdir())) == 40
    for path in paths:
        as_text = json.loads(Path("text", path.stem + ".json").read_text())
        assert all(
            x.dtype == TYPES[dtype] and x.astype(float).tolist() == as_text[n]
            for n, x in load_file(path).items()
        )

    run_folder(Correct(dtype))
    oracle("compare", "cases", "outputs", "--dtype", dtype)
    oracle("compare", "text", "outputs", "--dtype", dtype)
    Path("outputs", paths[7].name).unlink()
    assert "missing" in oracle("compare", "cases", "outputs", "--dtype", dtype, code=1).stdout
    run_folder(WRONG["heads-interleaved"](dtype))
    assert "[heads-interleaved]" in oracle("compare", "cases", "outputs", "--dtype", dtype, code=1).stdout


def test_generate_repeats_itself_and_spares_other_files(oracle):
    oracle("generate", "cases", "--cases", 9)
    before = {path: path.read_bytes() for path in Path("cases").iterdir()}
    oracle("generate", "cases", "--cases", 9)
    assert "not from this run" in oracle("generate", "cases", "--cases", 9, "--seed", 2, code=2).stderr
    assert {path: path.read_bytes() for path in Path("cases").iterdir()} == before


def test_a_preset_sets_the_shape(oracle):
    oracle(
        "generate",
        "cases",
        "--preset",
        "open-flamingo",
        "--n-feats",
        3,
        "--cases",
        1,
        "--format",
        "safetensors",
    )
    tensors = load_file(next(Path("cases").iterdir()))
    assert [tensors[name].shape for name in ("latents", "feats", "Wo")] == [
        (64, 1024),
        (3, 1024),
        (512, 1024),
    ]


def test_bfloat16_at_the_ip_adapter_shape(oracle):
    tensors = {name: x.astype(ml_dtypes.bfloat16) for name, x in random_tensors(16, 257, 1280).items()}
    save_file(tensors, "case.safetensors")
    subjects = {
        None: Correct,
        "scale": WRONG["scale-model-width"],
        "latents-not-in-kv": WRONG["latents-not-in-kv"],
    }
    for mistake, subject in subjects.items():
        write("output.json", subject("bfloat16")(*tensors.values(), 20).tolist())
        words = ("case.safetensors", "output.json", "--heads", 20, "--dtype", "bfloat16", "--json", "-")
        assert json.loads(oracle("compare", *words, code=int(bool(mistake))).stdout)["mistakes"] == [
            mistake
        ] * bool(mistake)


def test_an_allowance_that_hides_attention_is_inconclusive(oracle):
    case = golden("sample")
    case["latents"] = [[1, 2], [3, 4]]
    write("case.json", {**case, "Wo": (np.array(case["Wo"]) / 2**20).tolist()})
    result = oracle(
        "compare", "case.json", write("output.json", case["latents"]), "--dtype", "bfloat16", code=3
    )
    assert result.stdout.startswith("INCONCLUSIVE")


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[[2.3395, 0.3302], [0.8302, 1.6698]]", 0),
        ("[[2.3395, 0.3302], [0.8302, 1.6699]]", 1),
        ("[[2.3395, 0.3302]]", 1),
        ("[[NaN, 0.3302], [0.8302, Infinity]]", 1),
        ("[[2.3395], [0.8302, 1.6698]]", 1),
        ("[[2.3395, 0.33", 2),
        ("", 2),
    ],
)
def test_one_saved_output(oracle, text, code):
    oracle("compare", GOLDENS / "sample.json", write("output.json", text), code=code)


def test_empty_folders_are_an_error(oracle):
    Path("cases").mkdir()
    oracle("compare", "cases", "cases", code=2)


@pytest.mark.parametrize("dtype", TYPES)
def test_forward_reads_official_files_with_a_batch_axis(oracle, dtype):
    tensors = {name: x.astype(TYPES[dtype]) for name, x in random_tensors(2, 3, 4, inner=6).items()}
    tensors["feats"][0, 0] = ml_dtypes.finfo(TYPES[dtype]).smallest_subnormal
    expected = resampler_oracle.resampler_forward(*tensors.values(), 2)
    save_file(
        {**{n.lower(): x[None] for n, x in tensors.items()}, "step": np.arange(3)},
        "c.safetensors",
        {"num_heads": "2"},
    )
    assert json.loads(oracle("forward", "c.safetensors").stdout) == [expected]


def archive(edit=None, tail=b"", **changes):
    tensors = {
        **dict(zip(NAMES[:6], map(np.array, arguments(golden("narrow-inner-width"))), strict=False)),
        **changes,
    }
    data = save(tensors, {"num_heads": "2"})
    end = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:end])
    if edit:
        edit(header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[end:] + tail


BROKEN = {
    "cut short": archive()[:-1],
    "the header claims": archive()[:20],
    "too short": b"",
    "but the file has": archive(tail=b"0"),
    "may not overlap": archive(lambda h: h["Wk"].update(data_offsets=h["Wq"]["data_offsets"])),
    "Wq: shape (3, 3) in F64 needs 72 bytes": archive(lambda h: h["Wq"].update(shape=[3, 3])),
    "Wq: 'shape' must be": archive(lambda h: h["Wq"].update(shape=[-3, -2])),
    "Wq: more rows than the limit": archive(lambda h: h["Wq"].update(shape=[2**63, 2])),
    "must map strings to strings": archive(lambda h: h.update(__metadata__={"num_heads": 2})),
    "pass --heads": archive(lambda h: h.pop("__metadata__")),
    "Wq: is given twice": archive().replace(b'"Wk"', b'"Wq"'),
    "not valid JSON": archive().replace(b'"Wk"', b"'Wk'"),
    "dtype I64 is not": archive(Wv=np.ones((3, 2), np.int64)),
    "or a batch of them": archive(feats=np.ones((1, 2, 2, 3))),
    "feats[0][0]: Infinity": archive(feats=np.full((1, 3), np.inf, np.float16)),
    "saved as (out, in)": archive(Wo=np.ones((3, 2))),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_gets_a_clear_error(oracle, message):
    assert message in oracle("forward", write("c.safetensors", BROKEN[message]), code=2).stderr


def test_a_case_that_cannot_be_judged_is_never_a_pass(oracle):
    eye = [[1, 0], [0, 1]]
    cancels = {
        "latents": [[1, 1]],
        "feats": [],
        "Wq": eye,
        "Wk": eye,
        "Wv": [[1e15, 0], [-1e15, 1]],
        "Wo": eye,
    }
    write("cases/a.json", golden("sample"))
    write("outputs/a.json", golden("sample")["expected"])
    write("cases/b.json", {**cancels, "num_heads": 1})
    write("outputs/b.json", [[1.75, 2.0]])
    assert "b.json cannot be judged" in oracle("compare", "cases", "outputs", code=3).stdout
    write("outputs/b.json", [[1.0, 2.0]])
    oracle("compare", "cases", "outputs")


def test_linked_folders_are_followed_and_reports_spare_them(oracle):
    write("real/a.json", golden("sample"))
    write("outputs/more/a.json", [[0]])
    Path("cases").mkdir()
    Path("cases/more").symlink_to("../real")
    oracle("compare", "cases", "outputs", code=1)
    for victim in ("real/a.json", "outputs/more/a.json"):
        assert "would overwrite" in oracle("compare", "cases", "outputs", "--json", victim, code=2).stderr


def test_nan_alone_is_not_blamed_on_exp():
    for latent in (1.5, 40):
        ones = [[[1]]] * 5
        assert resampler_oracle.compare([[np.nan]], [[latent]], *ones, 1, "float16").mistakes == []


def test_a_column_of_zeros_is_judged_at_model_scale():
    tensors = {**random_tensors(16, 2000, 512), "Wo": np.eye(512)}
    tensors["latents"][:, 0] = tensors["Wv"][:, 0] = 0
    assert resampler_oracle.compare(Correct("float64")(*tensors.values(), 8), *tensors.values(), 8, "float64")
