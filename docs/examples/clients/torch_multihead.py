"""torch.nn.MultiheadAttention: check(forward, dtype, arrays="torch")."""

import torch
from torch import Tensor


def forward(
    latents: Tensor, feats: Tensor, Wq: Tensor, Wk: Tensor, Wv: Tensor, Wo: Tensor, num_heads: int
) -> Tensor:
    attention = torch.nn.MultiheadAttention(len(Wq), num_heads, bias=False, device="meta")
    # It keeps weights as (out, in).
    weights = {"in_proj_weight": torch.cat([Wq.T, Wk.T, Wv.T]), "out_proj.weight": Wo.T}
    attention.load_state_dict(weights, assign=True)
    context = torch.cat([feats, latents])
    return attention(latents, context, context, need_weights=False)[0] + latents
