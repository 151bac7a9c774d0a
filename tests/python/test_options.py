"""The block's options, through files, the engines and Python."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from cases import GOLDENS, NAMES, arguments, golden, options, write
from independent import answer_in_mpmath
from resampler_oracle import Undecided, compare, exact, fast, resampler_forward
from test_ties import near_tie_case

WITH_OPTIONS = [path.stem for path in sorted(GOLDENS.glob("*.json")) if golden(path.stem)["format"] == 2]
WHOLE = golden("every-option")
MASKED = {key: golden("mask")[key] for key in (*NAMES, "mask")}


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_a_golden_in_python_and_in_every_format(oracle, name):
    case = golden(name)
    arrays = {key: np.array(case[key]) for key in (*NAMES, *options(case))}
    assert resampler_forward(**case) == exact(**arrays).tolist() == case["expected"]
    assert np.abs(fast(**arrays) - case["expected"]).max() < 5.1e-5
    assert compare(case["expected"], **case)

    np.savez("c.npz", **arrays)
    np.savez("fortran.npz", **{key: x.copy("F") for key, x in arrays.items()})
    scalars = {key: str(x) for key, x in arrays.items() if x.ndim == 0}
    save_file({key: x for key, x in arrays.items() if x.ndim}, "c.safetensors", scalars)
    for file in ("c.npz", "fortran.npz", "c.safetensors"):
        assert json.loads(oracle("forward", file).stdout) == case["expected"]


@pytest.mark.parametrize("dtype", [bool, "u1", "i8", "f2", "f8"])
def test_a_mask_in_any_type(oracle, dtype):
    arrays = {key: np.array(x, dtype if key == "mask" else float) for key, x in MASKED.items()}
    np.savez("c.npz", **arrays)
    save_file(arrays | {"residual": np.array(True)}, "c.safetensors")
    write("c.json", {key: x.tolist() for key, x in arrays.items()} | {"bq": None, "scale": None})
    for file in ("c.npz", "c.safetensors", "c.json"):
        assert json.loads(oracle("forward", file).stdout) == golden("mask")["expected"]
    assert exact(**arrays, bq=None).tolist() == golden("mask")["expected"]


BAD = {
    "mask: shape is (2), expected (3): it needs an entry for each feat": {"mask": [1, 0]},
    "Latents are never masked": {"mask": [1] * 5},
    "mask[1]: -10000 is not true, false, 0 or 1": {"mask": [0, -1e4, 0]},
    'mask[0]: expected true or false, found "yes"': {"mask": ["yes"] * 3},
    "mask: hides every feat": {"mask": [0] * 3, "latents_in_keys": False},
    "mask: is a batch of 2, but feats has no batch axis": {"mask": [[1] * 3] * 2},
    "mask: shape is (1, 1, 3); expected a vector, or a batch of them": {"mask": [[[1] * 3]]},
    "feats: is empty and latents_in_keys is false": {"feats": [], "mask": None, "latents_in_keys": False},
    "feats of another width need latents_in_keys": {"feats": [[1] * 4] * 3},
    "latents: is a batch of 3, but feats is a batch of 2": {
        "latents": [MASKED["latents"]] * 3,
        "feats": [MASKED["feats"]] * 2,
    },
    "feats[1]: item has 2 rows, but item 0 has 3": {"feats": [MASKED["feats"], MASKED["feats"][:2]]},
    "Wk: shape is (3, 3), expected (3, 4)": {"Wk": [[1] * 3] * 3},
    "Wv: shape is (3, 4), expected (3, 2)": {"Wk": [[1] * 2] * 3},
    "bq: shape is (3), expected (4): it needs an entry for each column of Wq": {"bq": [1] * 3},
    "bo: shape is (0), expected (3)": {"bo": []},
    "bv[0]: expected a number, found true": {"bv": [True] * 4},
    "q_norm_weight: shape is (4), expected (2)": {"q_norm_weight": [1] * 4},
    "feats_norm_bias: needs feats_norm_weight": {"feats_norm_bias": [1] * 3},
    "feats_pos: shape is (2, 3), expected (3, 3)": {"feats_pos": MASKED["latents"]},
    'norm: expected "layer" or "rms", found "batch"': {"norm": "batch"},
    "eps: 0 is not a finite number above 0": {"eps": 0},
    "scale: expected a number, found true": {"scale": True},
    "residual: expected true or false, found 2": {"residual": 2},
    "the nearest is 'mask'": {"attention_mask": [1, 0, 1]},
    "the nearest is 'bq'.": {"q_bias": [1] * 4},
    "the nearest is 'bo'.": {"to_out.bias": [1] * 3},
    "the nearest is 'k_norm_bias'.": {"k_layer_norm.bias": [1] * 2},
    "the nearest is 'eps'.": {"layer_norm_eps": 1e-6},
    "the nearest is 'scale'": {"softmax_scale": 0.5},
    "which this version does not compute": {"dropout": 0.1},
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_option_gets_one_message_from_a_file_and_from_python(oracle, message):
    case = MASKED | BAD[message]
    assert message in oracle("forward", write("case.json", case), code=2).stderr
    with pytest.raises(ValueError) as error:
        exact(**case)
    assert message in str(error.value)


def test_a_misspelt_keyword_is_not_taken_for_a_note():
    with pytest.raises(ValueError, match="msk: is not one of our keys; the nearest is 'mask'"):
        exact(*arguments(MASKED), msk=MASKED["mask"])


def test_the_leading_axis_of_an_output(oracle):
    one = MASKED | {"feats": [MASKED["feats"]]}
    answer = golden("mask")["expected"]
    assert resampler_forward(**one) == [answer]
    for case in (one, MASKED):
        assert compare(answer, **case) and compare([answer], **case)
    stacked = np.array(WHOLE["expected"])
    for wrong in (stacked.reshape(4, 3), stacked.reshape(4, 1, 3), stacked[:1]):
        assert "wrong shape" in str(compare(wrong, **WHOLE))
    stacked[1, 0, 2] += 1
    assert "output[1][0][2]" in str(compare(stacked, **WHOLE))
    write("g/a.json", WHOLE | {"expected": stacked.tolist()})
    assert "expected[1][0][2]: stored" in oracle("golden", "verify", "g", code=1).stdout


def test_a_format_1_golden_takes_an_option_only_when_told(oracle):
    old = golden("sample") | {"scale": 3}
    oracle("golden", "verify", write("g/a.json", old).parent)
    assert 'set "format": 2' in oracle("forward", "g/a.json", code=2).stderr
    oracle("golden", "regenerate", write("g/a.json", old | {"format": 2}).parent)
    stored = json.loads(Path("g/a.json").read_text())
    assert (stored["format"], stored["expected"]) == (2, resampler_forward(*arguments(old), scale=3))
    assert (
        "format: is 1"
        in oracle("forward", write("b.json", golden("grouped-heads") | {"format": 1}), code=2).stderr
    )


def near_tie_with_options(seed, norms):
    rng = np.random.default_rng(seed)
    case = dict(zip(NAMES, near_tie_case(seed), strict=True))
    m, n, (d, inner) = len(case["latents"]), len(case["feats"]), np.shape(case["Wq"])
    width = inner // case["num_heads"]
    if rng.random() < 0.3:
        case["Wk"], case["Wv"] = (np.array(case[name])[:, :width].tolist() for name in ("Wk", "Wv"))
    key_inner = len(case["Wk"][0])
    shapes = {
        "bq": inner,
        "bk": key_inner,
        "bv": key_inner,
        "bo": d,
        "latents_pos": (m, d),
        "feats_pos": (n, d),
    }
    for name in norms:
        shapes[f"{name}_norm_weight"] = width if len(name) == 1 else d
    for name, shape in shapes.items():
        if rng.random() < 0.5:
            case[name] = rng.choice([-1.0, 0, 0, 1], shape).tolist()
    case["mask"] = (rng.random(n) < 0.6).tolist()
    case["latents_in_keys"] = not any(case["mask"]) or rng.random() < 0.5
    case["norm"] = str(rng.choice(["layer", "rms"]))
    if rng.random() < 0.3:
        case["residual"], case["bo"] = False, [1 / 32] * d
    if rng.random() < 0.4:
        case["scale"] = float(rng.choice([0, -0.5, 0.3]))
    return case


def test_ties_are_proved_with_every_option_but_norms(oracle):
    tied = 0
    for seed in range(150):
        case = near_tie_with_options(seed, ())
        expected, ties = answer_in_mpmath(*arguments(case), **options(case))
        write(f"g/{seed}.json", case | {"format": 2, "why": "?", "expected": expected, "ties": ties})
        tied += bool(ties)
    for engine in ("reference", "proven"):
        oracle("golden", "verify", "g", "--engine", engine)
    assert tied > 30


def test_under_norms_a_digit_is_right_or_withheld():
    tied = withheld = 0
    for seed in range(150):
        case = near_tie_with_options(seed, ("latents", "feats", "q", "k"))
        expected, ties = answer_in_mpmath(*arguments(case), digits=3000, **options(case))
        try:
            assert resampler_forward(**case) == expected, seed
            tied += bool(ties)
        except Undecided:
            withheld += 1
    assert tied > 30 and withheld < 8


def test_an_additive_mask_in_json_is_told_how_to_convert(oracle):
    case = '{"latents": [[1]], "feats": [[1], [2]], "mask": [0, -Infinity]}'
    assert "mask == 0" in oracle("forward", "-", input=case, code=2).stderr
