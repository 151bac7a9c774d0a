"""Correct implementations of the block in PyTorch, each with its own order of arithmetic.

Each computes in its inputs' dtype, accumulates in float32 or wider, and returns an unrounded tensor.
"""

import functools
import math

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

CORRECT = {}


def listed(function):
    CORRECT[function.__name__.replace("_", "-")] = function
    return function


def split(x, num_heads):
    return x.unflatten(1, (num_heads, -1)).transpose(0, 1)


def merge(heads):
    return heads.transpose(0, 1).flatten(1)


def widen(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def in_block(attend):
    """Put attention over (heads, rows, d_h) tensors between the usual projections."""

    def block(latents, feats, Wq, Wk, Wv, Wo, num_heads):
        context = torch.cat([feats, latents])
        q, k, v = (split(x, num_heads) for x in (latents @ Wq, context @ Wk, context @ Wv))
        return merge(attend(q, k, v)) @ Wo + latents

    block.__name__ = attend.__name__
    return block


@listed
@in_block
def eager(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


@listed
@in_block
def sdpa(q, k, v):
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]  # the fused kernel needs a batch


@listed
@in_block
def sdpa_math(q, k, v):
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


@listed
@in_block
def fourth_root_scale(q, k, v):
    root = q.shape[-1] ** -0.25
    return ((q * root) @ (k * root).mT).softmax(-1) @ v


@listed
@in_block
def scale_q_first(q, k, v):
    return ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v


@listed
@in_block
def base_two_softmax(q, k, v):
    s = q @ k.mT
    e = torch.exp2((s - s.amax(-1, keepdim=True)) * (math.log2(math.e) / math.sqrt(q.shape[-1])))
    return (e / e.sum(-1, keepdim=True)) @ v


@listed
@in_block
def wide_softmax(q, k, v):
    wider = torch.float32 if q.element_size() == 2 else torch.float64
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1, dtype=wider).to(v.dtype) @ v


@listed
@in_block
def online_softmax(q, k, v):
    dtype, q = q.dtype, widen(q)
    top = torch.full_like(q[..., :1], -math.inf)
    total, out = torch.zeros_like(top), torch.zeros_like(q)
    for k_tile, v_tile in zip(widen(k).split(64, 1), widen(v).split(64, 1), strict=True):
        s = q @ k_tile.mT * q.shape[-1] ** -0.5
        new_top = torch.maximum(top, s.amax(-1, keepdim=True))
        e, factor = (s - new_top).exp(), (top - new_top).exp()
        total = total * factor + e.sum(-1, keepdim=True)
        out = out * factor + widen(e.to(dtype)) @ v_tile  # narrow operands, wide sum
        top = new_top
    return (out / total).to(dtype)


@listed
@in_block
def split_k(q, k, v):
    outs, log_sums = [], []
    for k_part, v_part in zip(k.split(96, 1), v.split(96, 1), strict=True):
        s = widen(q) @ widen(k_part).mT * q.shape[-1] ** -0.5
        outs.append(s.softmax(-1) @ widen(v_part))
        log_sums.append(s.double().logsumexp(-1, keepdim=True))  # float32 loses log(n) beside a huge score
    shares = torch.stack(log_sums).softmax(0).to(outs[0].dtype)
    return (shares * torch.stack(outs)).sum(0).to(q.dtype)


@functools.cache
def empty_module(d, num_heads):
    return torch.nn.MultiheadAttention(d, num_heads, bias=False, device="meta").eval()


def module_forward(latents, feats, Wq, Wk, Wv, Wo, num_heads, need_weights):
    context = torch.cat([feats, latents])
    out, _ = torch.func.functional_call(
        empty_module(len(Wq), num_heads),
        {"in_proj_weight": torch.cat([Wq.T, Wk.T, Wv.T]), "out_proj.weight": Wo.T.contiguous()},
        (latents, context, context),
        {"need_weights": need_weights},
    )
    return out + latents


@listed
def multihead_module(latents, feats, Wq, Wk, Wv, Wo, num_heads):
    return module_forward(latents, feats, Wq, Wk, Wv, Wo, num_heads, need_weights=False)


@listed
def multihead_module_weights(latents, feats, Wq, Wk, Wv, Wo, num_heads):
    return module_forward(latents, feats, Wq, Wk, Wv, Wo, num_heads, need_weights=True)


@listed
def einsum(latents, feats, Wq, Wk, Wv, Wo, num_heads):
    context, heads = torch.cat([feats, latents]), (num_heads, -1)
    q = torch.einsum("id,dhc->ihc", latents, Wq.unflatten(1, heads))
    k = torch.einsum("jd,dhc->jhc", context, Wk.unflatten(1, heads))
    v = torch.einsum("jd,dhc->jhc", context, Wv.unflatten(1, heads))
    p = (torch.einsum("ihc,jhc->ijh", q, k) * q.shape[-1] ** -0.5).softmax(1)
    out = torch.einsum("ijh,jhc->ihc", p, v)
    return torch.einsum("ihc,hcd->id", out, Wo.unflatten(0, heads)) + latents


@listed
def latents_first(latents, feats, Wq, Wk, Wv, Wo, num_heads):
    q = split(latents @ Wq, num_heads)
    k, v = (split(torch.cat([latents @ w, feats @ w]), num_heads) for w in (Wk, Wv))
    return latents + merge((q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v) @ Wo


@listed
def reordered(latents, feats, Wq, Wk, Wv, Wo, num_heads):
    """(Q Wk^T) C^T and (P C) Wv: K and V are never formed."""
    context = torch.cat([feats, latents])
    q, wk, wv = (split(x, num_heads) for x in (latents @ Wq, Wk, Wv))
    p = ((q @ wk.mT) @ context.T * q.shape[-1] ** -0.5).softmax(-1)
    return merge((p @ context) @ wv) @ Wo + latents


@listed
def head_loop(latents, feats, Wq, Wk, Wv, Wo, num_heads):
    """One head at a time, with a fused KV projection and the residual inside addmm."""
    width = len(Wq) // num_heads
    keys, values = (torch.cat([feats, latents]) @ torch.cat([Wk, Wv], 1)).chunk(2, 1)
    heads = zip(*(x.split(width, 1) for x in (latents @ Wq, keys, values)), strict=True)
    outs = [(q @ k.T * width**-0.5).softmax(-1) @ v for q, k, v in heads]
    return torch.addmm(latents, torch.cat(outs, 1), Wo)
