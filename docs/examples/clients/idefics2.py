"""Transformers' Idefics2 perceiver layer: check(forward, dtype, block="idefics2", arrays="torch")."""

from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import create_bidirectional_mask
from transformers.models.idefics2.modeling_idefics2 import Idefics2PerceiverConfig, Idefics2PerceiverLayer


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
    width = len(Wo) // num_heads
    config = Idefics2PerceiverConfig(
        hidden_size=len(Wq),
        resampler_n_heads=num_heads,
        resampler_head_dim=width,
        num_key_value_heads=Wk.shape[1] // width,
        attn_implementation="sdpa",
    )
    with torch.device("meta"):
        layer = Idefics2PerceiverLayer(config, 0)
    layer.post_attention_layernorm, layer.mlp = (
        torch.nn.Identity(),
        torch.nn.Dropout(1),
    )  # It then adds zeros.
    weights = {"q": Wq, "k": Wk, "v": Wv, "o": Wo}
    state = {f"self_attn.{name}_proj.weight": weight.T.contiguous() for name, weight in weights.items()}
    state["input_latents_norm.weight"] = given["latents_norm_weight"]
    state["input_context_norm.weight"] = given["feats_norm_weight"]
    layer.load_state_dict(state, assign=True)
    # As its caller does.
    mask = torch.cat([given["mask"], torch.ones(latents.shape[:2], dtype=torch.bool)], dim=-1)
    return layer(latents, feats, create_bidirectional_mask(config, latents, mask))
