"""Transformers' Perceiver IO cross-attention: check(forward, dtype, block="perceiver-io", arrays="torch")."""

from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import create_bidirectional_mask
from transformers.models.perceiver.modeling_perceiver import PerceiverAttention, PerceiverConfig

CONFIG = PerceiverConfig(attn_implementation="eager")


def forward(
    latents: Tensor,
    feats: Tensor,
    Wq: Tensor,
    Wk: Tensor,
    Wv: Tensor,
    Wo: Tensor,
    num_heads: int,
    **given: Any,
) -> Tensor:
    with torch.device("meta"):
        attention = PerceiverAttention(
            CONFIG, True, len(Wo), len(Wo), num_heads, q_dim=len(Wq), kv_dim=len(Wk)
        )
    state: dict[str, Tensor] = {}
    layers = {
        "self.query": (Wq, "bq"),
        "self.key": (Wk, "bk"),
        "self.value": (Wv, "bv"),
        "output.dense": (Wo, "bo"),
    }
    for name, (weight, bias) in layers.items():
        state |= {f"{name}.weight": weight.T.contiguous(), f"{name}.bias": given[bias]}
    for theirs, ours in {"layernorm1": "latents", "layernorm2": "feats"}.items():
        state |= {f"self.{theirs}.{part}": given[f"{ours}_norm_{part}"] for part in ("weight", "bias")}
    attention.load_state_dict(state, assign=True)
    mask = create_bidirectional_mask(CONFIG, latents, given["mask"])  # As its caller does.
    return attention.eval()(latents, inputs=feats, inputs_mask=mask)[0]
