"""Diffusers' IP-Adapter Plus block: check(forward, dtype, block="ip-adapter-plus", arrays="torch")."""

from typing import Any

import torch
from diffusers.models.embeddings import IPAdapterPlusImageProjectionBlock
from torch import Tensor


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
        block = IPAdapterPlusImageProjectionBlock(len(Wq), len(Wo) // num_heads, num_heads)
    block.ff = torch.nn.Dropout(1)  # It then adds zeros.
    weights = {"to_q": Wq, "to_k": Wk, "to_v": Wv, "to_out.0": Wo}
    state = {f"attn.{name}.weight": weight.T.contiguous() for name, weight in weights.items()}
    for theirs, ours in {"ln0": "feats", "ln1": "latents"}.items():
        state |= {f"{theirs}.{part}": given[f"{ours}_norm_{part}"] for part in ("weight", "bias")}
    block.load_state_dict(state, assign=True)
    return block(feats, latents, latents)
