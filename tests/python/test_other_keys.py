"""No key is ignored that would change the block."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from cases import EXAMPLES, NAMES, SAMPLE_ANSWER, golden, write

CASE = {name: golden("sample")[name] for name in NAMES}
TENSORS = {name: np.array(CASE[name]) for name in NAMES[:6]}
OPTIONS = """latent_norm_weight feat_pos attention_mask attnMask
key_padding_mask is_causal q_bias to_q.bias softmax_scale dropout dropout_p norm1.weight num_kv_heads b_q
sliding_window softcap rope_theta n_kv_head qkv_b media_time_embs pe feat_lens heads dim_head
concat_latents depth W1 ff.1.weight lora_A Wk_latents latent_in_keys residuals qbias valid kv_len""".split()  # noqa: SIM905


@pytest.mark.parametrize("key", OPTIONS)
def test_an_option_is_refused_in_every_format(oracle, key):
    write("case.json", {**CASE, key: [1, 0]})
    np.savez("case.npz", **CASE, **{key: [1, 0]})
    save_file({**TENSORS, key: np.ones(2)}, "tensor.safetensors", {"num_heads": "1"})
    save_file(TENSORS, "metadata.safetensors", {"num_heads": "1", key: "0.5"})
    for file in ("case.json", "case.npz", "tensor.safetensors", "metadata.safetensors"):
        assert f"{file}: {key}: asks for a block with" in oracle("forward", file, code=2).stderr


@pytest.mark.parametrize(
    "extra",
    [
        {"format": 3},
        {"Format": "3"},
        {"use_residual": False},
        {"no_residual": True},
        {"feats_only": True},
        {"block": "no-residual"},
        {"format": 1, "latents_in_keys": False},
        {"sm_scale": 0},
        {"n_heads": 2},
        {"config": {"causal": True}},
    ],
)
def test_values_that_matter(oracle, extra):
    oracle("forward", write("case.json", CASE | extra), code=2)


def test_a_refusal_names_the_real_key(oracle):
    assert "'num_heads'" in oracle("forward", write("case.json", CASE | {"n_heads": 2}), code=2).stderr


def test_the_users_own_keys_and_options_that_are_off(oracle):
    own = dict.fromkeys(
        ["name", "id", "comment", "task", "mask_note", "expected_norm", "position", "seed"], 3
    )
    off = {
        "mask": None,
        "is_causal": False,
        "dropout": 0.0,
        "no_residual": False,
        "valid": True,
        "residual": True,
        "heads": 1,
        "scale": 2**-0.5,
        "bq": [0, 0.0],
        "config": {"depth": 1, "seed": 3},
        "format": 1,
    }
    assert oracle("forward", write("case.json", CASE | own | off)).stdout == SAMPLE_ANSWER
    save_file(
        {**TENSORS, "Q": np.ones(2), "bq": np.zeros(2), "causal": np.array(False)},
        "case.safetensors",
        {"num_heads": "1", "format": "pt"},
    )
    assert oracle("forward", "case.safetensors").stdout == SAMPLE_ANSWER


def test_a_stored_golden_keeps_its_meaning(oracle):
    path = write("g/old.json", golden("sample") | {"scale": 3})
    oracle("golden", "verify", "g")
    assert "'scale_note'" in oracle("golden", "regenerate", "g").stdout
    for words in (
        ["forward", path],
        ["golden", "add", path, "h"],
        ["check", EXAMPLES / "solution.py", "--golden", "g"],
    ):
        assert "'scale_note'" in oracle(*words, code=2).stderr

    wrong = json.dumps(golden("sample") | {"scale": 3, "expected": [[0, 0], [0, 0]]})
    oracle("golden", "regenerate", write(path, wrong).parent, code=2)
    assert path.read_text() == wrong and not Path("h").exists()
    oracle("golden", "verify", write(path, CASE | {"sm_scale": 3}).parent, code=2)


def test_a_header_with_many_tensors_is_read_in_linear_time(oracle):
    # Quadratic reading would take minutes, and the fixture's time-out would end it.
    many = {f"t{i}": np.zeros(0) for i in range(400_000)}
    save_file(TENSORS | many, "case.safetensors", {"num_heads": "1"})
    assert oracle("forward", "case.safetensors").stdout == SAMPLE_ANSWER


@pytest.mark.parametrize(
    ("key", "real"), [("maks", "mask"), ("msk", "mask"), ("residul", "residual"), ("Scaale", "scale")]
)
def test_a_misspelt_option_is_refused(oracle, key, real):
    case = {name: golden("sample")[name] for name in (*NAMES, "num_heads")}
    np.savez("case.npz", **case, **{key: [1, 0]})
    for path in ("case.npz", write("case.json", case | {key: [1, 0]})):
        assert f"the nearest is '{real}'" in oracle("forward", path, code=2).stderr
    oracle("forward", write("case.json", case | {"task": "captions", "form": 1}))
