"""Real frameworks, through the adapters of docs/examples/clients. Prints what each one showed."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from adapters import DTYPES, adapter
from resampler_oracle import check, exact

# JAX compiles each shape anew, so it gets fewer cases.
# adapter, options, and a one-line sabotage with the mistake that it is.
CLIENTS = {
    "nn.MultiheadAttention": ("torch_multihead", {}, ("Wo.T", "Wo", "weight-transposed")),
    "JAX": (
        "jax_attention",
        {"cases": 200},
        ("jnp.concatenate([feats, latents])", "feats", "latents-not-in-kv"),
    ),
    "ONNX Runtime": ("onnx_runtime", {}, ("axis = -1", "axis = 1", "softmax-axis")),
}


def run(client, dtype, old="", new="", **more):
    name, options, _ = CLIENTS[client]
    module = adapter(name, old, new)
    if "forward" in module:
        return check(module["forward"], dtype, arrays="torch", save_dir=None, **options | more)
    return check(module["make_forward"](dtype), dtype, arrays=True, save_dir=None, **options | more)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("client", CLIENTS)
def test_it_passes_and_its_sabotage_is_caught(client, dtype):
    if (client, dtype) == ("ONNX Runtime", "bfloat16"):
        pytest.skip("ONNX Runtime has no bfloat16 MatMul on the CPU")
    report = run(client, dtype)
    assert report
    old, new, mistake = CLIENTS[client][2]
    assert run(client, dtype, old, new, cases=60).mistakes == [mistake]
    print(
        f"\n{client}, {dtype}: {report.cases} cases pass using {report.allowance_used:.0%}; {mistake} caught"
    )


def test_tensors_of_any_kind_are_read():
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.randn(4, 4, generator=generator).bfloat16().T.requires_grad_() for _ in range(6)]
    assert np.array_equal(exact(*tensors, 2), exact(*(x.tolist() for x in tensors), 2))


@pytest.mark.parametrize("mistake", [None, "scale", "latents-not-in-kv"])
def test_compare_in_bfloat16_at_the_ip_adapter_shape(tmp_path, mistake):
    torch.manual_seed(0)
    case = {"latents": torch.randn(16, 1280), "feats": torch.randn(257, 1280)}
    case |= {name: torch.randn(1280, 1280) / 1280**0.5 for name in ("Wq", "Wk", "Wv", "Wo")}
    case = {name: x.bfloat16() for name, x in case.items()}
    latents, feats, Wq, Wk, Wv, Wo = case.values()
    context = feats if mistake == "latents-not-in-kv" else torch.cat([feats, latents])
    q, k, v = (x.view(1, -1, 20, 64).transpose(1, 2) for x in (latents @ Wq, context @ Wk, context @ Wv))
    heads = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, scale=1280**-0.5 if mistake == "scale" else None
    )
    save_file(case, tmp_path / "case.safetensors", {"num_heads": "20"})
    save_file({"output": heads.transpose(1, 2).flatten(2) @ Wo + latents}, tmp_path / "output.safetensors")
    words = ["-m", "resampler_oracle", "compare", "case.safetensors", "output.safetensors"]
    words += ["--dtype", "bfloat16", "--json", "-"]
    report = json.loads(subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True).stdout)
    assert (report["verdict"], report["mistakes"]) == (("fail", [mistake]) if mistake else ("pass", []))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_flushing_subnormals_changes_no_digit(dtype):
    arguments = (torch.tensor([[2.0**-130]], dtype=dtype), [], [[1]], [[1]], [[2.0**127]], [[1]], 1)
    torch.set_flush_denormal(True)
    try:
        assert exact(*arguments) == 0.125
    finally:
        torch.set_flush_denormal(False)
