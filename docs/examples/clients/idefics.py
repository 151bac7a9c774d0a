"""Hugging Face's Idefics perceiver attention: check(forward, dtype, arrays="torch", width="1-40")."""

import torch
from torch import Tensor
from transformers.models.idefics.perceiver import IdeficsPerceiverAttention


def forward(
    latents: Tensor, feats: Tensor, Wq: Tensor, Wk: Tensor, Wv: Tensor, Wo: Tensor, num_heads: int
) -> Tensor:
    d, inner = Wq.shape
    with torch.device("meta"):
        attention = IdeficsPerceiverAttention(d, num_heads, inner // num_heads, qk_layer_norms=False)
    attention.context_layer_norm = attention.latents_layer_norm = torch.nn.Identity()
    weights = {"q_proj": Wq, "k_proj": Wk, "v_proj": Wv, "output_proj": Wo}
    attention.load_state_dict({f"{name}.weight": weight.T for name, weight in weights.items()}, assign=True)
    return attention(feats[None], latents[None])[0] + latents
