"""Attention in JAX: check(make_forward(dtype), dtype, arrays=True)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def block(latents: Array, feats: Array, Wq: Array, Wk: Array, Wv: Array, Wo: Array, num_heads: int) -> Array:
    context = jnp.concatenate([feats, latents])
    q, k, v = (x.reshape(len(x), num_heads, -1) for x in (latents @ Wq, context @ Wk, context @ Wv))
    if q.dtype != jnp.float32:  # On the CPU, dot_product_attention suits no other type: see docs/clients.md.
        weights = jax.nn.softmax(jnp.einsum("mhc,nhc->hmn", q, k) / q.shape[-1] ** 0.5)
        heads = jnp.einsum("hmn,nhc->mhc", weights, v)
    else:
        heads = jax.nn.dot_product_attention(q, k, v)
    return heads.reshape(len(latents), -1) @ Wo + latents


def make_forward(dtype: str) -> Callable[..., Array]:
    jax.config.update("jax_enable_x64", dtype == "float64")
    compiled = jax.jit(block, static_argnums=6)
    return lambda *arguments: compiled(
        *(matrix.astype(jnp.dtype(dtype)) for matrix in arguments[:6]), arguments[6]
    )
