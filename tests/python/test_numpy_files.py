import io
import json
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from cases import EXAMPLES, SAMPLE_ANSWER, random_tensors, write
from numpy_files import SAMPLE, TYPES
from resampler_oracle import exact, fast


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", TYPES)
def test_a_case_in_any_type_and_order(oracle, save, order, dtype):
    tensors = random_tensors(3, 5, 4, 6)
    tensors = {
        k: (abs(3 * v) if "u" in dtype else 3 * v).astype(dtype, order=order) for k, v in tensors.items()
    }
    save("case.npz", num_heads=2, **tensors)
    assert json.loads(oracle("forward", "case.npz").stdout) == exact(*tensors.values(), 2).tolist()


@pytest.mark.parametrize("heads", [1, 1.0, np.uint8(1), [1], None])
def test_num_heads_and_the_users_own_arrays(oracle, heads):
    own = {"comment": "hello", "labels": np.array([{}, []], dtype=object), "dropout": 0.0, "is_causal": False}
    np.savez("case.npz", **SAMPLE, **own, **({} if heads is None else {"num_heads": heads}))
    assert oracle("forward", "case.npz", *["--heads", 1] * (heads is None)).stdout == SAMPLE_ANSWER
    with open("case.npz") as stdin:
        assert oracle("forward", "-", "--heads", 1, stdin=stdin).stdout == SAMPLE_ANSWER


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_heads": 1.5}, "num_heads: 1.5"),
        ({"num_heads": [1, 1]}, "num_heads: expected"),
        ({"num_heads": True}, "num_heads: expected"),
        ({"Wq": np.eye(2) * 1j}, "Wq: dtype '<c16'"),
        ({"Wq": np.eye(2, dtype=bool)}, "Wq: dtype '|b1'"),
        ({"Wq": np.eye(2, dtype=object)}, "Wq: dtype '|O'"),
        ({"Wq": np.eye(2, dtype=ml_dtypes.bfloat16)}, "save it as float32"),
        ({"Wq": np.zeros((2, 2), [("a", "f4")])}, "Wq: the header has no plain 'descr'"),
        ({"Wq": np.ones((2, 2, 2))}, "Wq: shape is (2, 2, 2)"),
        ({"Wq": np.eye(2) * np.nan}, "Wq[0][0]: NaN"),
        ({"Wq": np.zeros((2, 20_000))}, "Wq: more columns than the limit"),
        ({"wq": np.eye(2)}, "Wq: is given twice"),
        ({"attention_mask": np.ones(2, bool)}, "asks for a block with a mask"),
        ({"mask": None}, "leave out an option that is None"),
        ({"format": 3}, "format: is 3"),
    ],
)
def test_bad_cases(oracle, change, message):
    np.savez("case.npz", **{**SAMPLE, "num_heads": 1, **change})
    error = oracle("forward", "case.npz", code=2).stderr
    assert "case.npz: " in error and message in error


def test_files_that_are_no_case(oracle):
    np.savez("unnamed.npz", *SAMPLE.values())
    np.save("one.npy", np.eye(2))
    assert "have no names" in oracle("forward", "unnamed.npz", code=2).stderr
    assert "holds one array" in oracle("forward", "one.npy", code=2).stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_never_gives_another_answer(program, oracle, save):
    save(buffer := io.BytesIO(), num_heads=1, **SAMPLE)
    whole = buffer.getvalue()
    for at in range(0, len(whole), 97):
        oracle("forward", write("cut.npz", whole[:at]), code=2)
    if save is np.savez:
        at = whole.index(SAMPLE["feats"].tobytes())
        assert (
            "damaged"
            in oracle("forward", write("bit.npz", whole[:at] + b"\5" + whole[at + 1 :]), code=2).stderr
        )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_command_reads_them(oracle, version):
    tensors = {k: v.astype("f4") for k, v in random_tensors(3, 9, 8).items()}
    output = fast(*tensors.values(), 2).astype("f4")
    Path("cases").mkdir(), Path("outputs").mkdir()
    for name, saved in {"a": output, "b": np.asfortranarray(output[None])}.items():
        np.savez(f"cases/{name}.npz", num_heads=2, **tensors)
        with open(f"outputs/{name}.npy", "wb") as file:
            np.lib.format.write_array(file, saved, version)
    np.savez("output.npz", output)
    oracle("compare", "cases", "outputs", "--dtype", "float32")
    oracle("compare", "cases/a.npz", "output.npz", "--dtype", "float32")
    oracle("check", EXAMPLES / "solution.py", "--case", "cases/a.npz")
    oracle("golden", "add", "cases", "g")
    assert json.loads(Path("g/a.json").read_text())["expected"] == exact(*tensors.values(), 2).tolist()

    np.save("wrong.npy", output[::-1])
    np.save("flat.npy", output.ravel())
    write("cut.npy", Path("outputs/a.npy").read_bytes()[:-1])
    for name, code in {"wrong": 1, "flat": 1, "cut": 2}.items():
        oracle("compare", "cases/a.npz", f"{name}.npy", "--dtype", "float32", code=code)


def test_pytorch_files_are_told_how_to_be_saved(oracle):
    with zipfile.ZipFile(write("outputs/case.pt", b""), "w") as archive:  # As torch.save lays it out.
        archive.writestr("case/data.pkl", pickle.dumps({}))
    np.savez(write("cases/case.npz", b""), num_heads=1, **SAMPLE)
    old = write("old.pth", pickle.dumps(0x1950A86A20F9469CFC6C, 2))
    for words in (["forward", "outputs/case.pt"], ["forward", old], ["compare", "cases", "outputs"]):
        assert "safetensors.torch.save_file" in oracle(*words, code=2).stderr
