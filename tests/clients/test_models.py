"""Published modules, unchanged, through the adapters of docs/examples/clients."""

import pytest
import torch

from adapters import ADAPTERS, DTYPES, adapter
from resampler_oracle import check

MODELS = ["idefics", "idefics2", "perceiver-io", "qwen-vl", "ip-adapter-plus"]


def runs(model):
    # Idefics2RMSNorm casts to float32, whatever it is given.
    return [(model, dtype) for dtype in DTYPES if (model, dtype) != ("idefics2", "float64")]


def forward_of(model):
    return torch.inference_mode()(adapter(model.replace("-", "_"))["forward"])


@pytest.mark.parametrize(("model", "dtype"), [run for model in MODELS for run in runs(model)])
def test_it_passes(model, dtype):
    report = check(forward_of(model), dtype, block=model, arrays="torch", save_dir=None)
    assert report
    print(f"\n{model}, {dtype}: {report.cases} cases pass using {report.allowance_used:.0%}")


def test_idefics2_has_only_the_precision_of_float32():
    report = check(
        forward_of("idefics2"), "float64", block="idefics2", arrays="torch", save_dir=None, cases=60
    )
    assert report.mistakes == ["narrow-precision"]


def test_the_guide_runs():
    text = (ADAPTERS.parents[1] / "porting.md").read_text()
    exec(text.split("```python torch\n")[1].split("```")[0], {})


def neutral(key):
    return lambda a: a.update({key: torch.full_like(a[key], key.endswith(("weight", "mask")))})


def interleave_groups(a):
    width = len(a["Wo"]) // a["num_heads"]
    heads = torch.arange(len(a["Wo"])).view(-1, a["Wk"].shape[1] // width, width).transpose(0, 1).flatten()
    a.update(Wq=a["Wq"][:, heads], Wo=a["Wo"][heads])


NORMS = [f"{name}_norm_{part}" for name in ("latents", "feats") for part in ("weight", "bias")]
BIASES = ["bq", "bv", "bo"]  # Without a norm on K, bk never changes the output. Nor does k_norm_bias.
KEYS = {
    "idefics": [*NORMS, "q_norm_weight", "q_norm_bias", "k_norm_weight"],
    "idefics2": ["mask", "latents_norm_weight", "feats_norm_weight"],
    "perceiver-io": ["mask", *NORMS, *BIASES],
    "qwen-vl": [*NORMS, *BIASES, "latents_pos", "feats_pos"],
    "ip-adapter-plus": NORMS,
}
# Each changes the arguments on their way to the module.
SABOTAGES = (
    {key: neutral(key) for keys in KEYS.values() for key in keys}
    | {
        "batch": lambda a: a.update(feats=a["feats"][:1].expand_as(a["feats"])),
        "eps": lambda a: a.update(feats=a["feats"] * 2),  # Under a norm, a quarter of eps.
        "groups": interleave_groups,
        "feats-width": lambda a: a["feats"][..., len(a["Wq"]) :].zero_(),
        "residual": lambda a: a.update(bo=a["bo"] + a["latents"][0, 0]),
    }
)
MORE = {"idefics2": ["groups"], "perceiver-io": ["feats-width"], "qwen-vl": ["residual"]}


@pytest.mark.parametrize(
    ("model", "dtype", "option"),
    [
        (*run, option)
        for model in MODELS
        for run in runs(model)
        for option in [*KEYS[model], "batch", "eps", *MORE.get(model, [])]
    ],
)
def test_a_sabotage_is_caught(model, dtype, option):
    forward = forward_of(model)

    def sabotaged(latents, feats, Wq, Wk, Wv, Wo, num_heads, **given):
        arguments = dict(
            latents=latents, feats=feats.clone(), Wq=Wq, Wk=Wk, Wv=Wv, Wo=Wo, num_heads=num_heads, **given
        )
        SABOTAGES[option](arguments)
        return forward(**arguments)

    small = {"n_latents": "1-5", "n_feats": "1-9", "heads": "1-6", "head_width": "1-8", "cases": 50}
    report = check(sabotaged, dtype, block=model, arrays="torch", save_dir=None, **small)
    assert report.verdict == "fail" and "exception" not in str(report)
