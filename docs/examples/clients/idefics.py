"""Transformers' Idefics perceiver attention: check(forward, dtype, block="idefics", arrays="torch")."""

from typing import Any

import torch
from torch import Tensor
from transformers.models.idefics.perceiver import IdeficsPerceiverAttention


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
    d, inner = Wq.shape
    with torch.device("meta"):
        attention = IdeficsPerceiverAttention(d, num_heads, inner // num_heads, qk_layer_norms=True)
    weights = {"q_proj": Wq, "k_proj": Wk, "v_proj": Wv, "output_proj": Wo}
    state = {f"{name}.weight": weight.T.contiguous() for name, weight in weights.items()}
    for theirs, ours in {"context": "feats", "latents": "latents", "q": "q", "k": "k"}.items():
        for part in ("weight", "bias"):
            state[f"{theirs}_layer_norm.{part}"] = given[f"{ours}_norm_{part}"]
    attention.load_state_dict(state, assign=True)
    return attention(feats, latents) + latents  # Its caller adds the residual.
