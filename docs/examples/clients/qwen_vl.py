"""nn.MultiheadAttention, wired as in Qwen-VL: check(forward, dtype, block="qwen-vl", arrays="torch")."""

from typing import Any

import torch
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
        attention = torch.nn.MultiheadAttention(len(Wq), num_heads)
        norms = {name: torch.nn.LayerNorm(len(Wq), eps=1e-6) for name in ("latents", "feats")}
    state = {
        "in_proj_weight": torch.cat([Wq.T, Wk.T, Wv.T]),
        "in_proj_bias": torch.cat([given["bq"], given["bk"], given["bv"]]),
        "out_proj.weight": Wo.T.contiguous(),
        "out_proj.bias": given["bo"],
    }
    attention.load_state_dict(state, assign=True)
    for name, norm in norms.items():
        norm.load_state_dict({part: given[f"{name}_norm_{part}"] for part in ("weight", "bias")}, assign=True)
    # The module takes the batch as its second axis.
    x, c = norms["latents"](latents).transpose(0, 1), norms["feats"](feats).transpose(0, 1)
    output = attention(x + given["latents_pos"][:, None], c + given["feats_pos"][:, None], c)[0]
    return output.transpose(0, 1)
