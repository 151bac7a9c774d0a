"""Exact answers for one Perceiver Resampler block, and a judge for implementations of it.

Matrices may be nested lists, NumPy arrays or CPU tensors. The block's options, such as mask, bq and
latents_norm_weight, are keywords, and None leaves one out. Bad input raises ValueError.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _core
from ._core import Report, Undecided

# NumPy is imported when first needed, so that the command starts quickly.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    import numpy as np
    from numpy.typing import ArrayLike as Matrix
    from numpy.typing import NDArray

    Sizes = int | str | Iterable[int] | None
    File = str | os.PathLike[str] | None

__all__ = ["Report", "Undecided", "check", "compare", "exact", "fast", "resampler_forward"]
__version__ = _core.VERSION


def resampler_forward(
    latents: Matrix,
    feats: Matrix,
    Wq: Matrix,
    Wk: Matrix,
    Wv: Matrix,
    Wo: Matrix,
    num_heads: int,
    **options: object,
) -> list[Any]:
    """The true output rounded to 4 decimals, as a nested list."""
    rows: list[Any] = exact(latents, feats, Wq, Wk, Wv, Wo, num_heads, **options).tolist()
    return rows


def exact(
    latents: Matrix,
    feats: Matrix,
    Wq: Matrix,
    Wk: Matrix,
    Wv: Matrix,
    Wo: Matrix,
    num_heads: int,
    **options: object,
) -> NDArray[np.float64]:
    """The true output rounded to 4 decimals, as an array."""
    return _core.exact((latents, feats, Wq, Wk, Wv, Wo, num_heads), options)


def fast(
    latents: Matrix,
    feats: Matrix,
    Wq: Matrix,
    Wk: Matrix,
    Wv: Matrix,
    Wo: Matrix,
    num_heads: int,
    **options: object,
) -> NDArray[np.float64]:
    """The unrounded output in float64 arithmetic."""
    return _core.fast((latents, feats, Wq, Wk, Wv, Wo, num_heads), options)


def check(
    fn: Callable[..., object],
    dtype: object = None,
    seed: int = _core.DEFAULT_SEED,
    *,
    cases: int | None = None,
    rounded: bool = False,
    compute: object = None,
    arrays: bool | str = False,
    n_latents: Sizes = None,
    n_feats: Sizes = None,
    heads: Sizes = None,
    head_width: Sizes = None,
    width: Sizes = None,
    preset: str | None = None,
    block: str | Iterable[str] | None = None,
    batch: Sizes = None,
    key_heads: Sizes = None,
    feats_width: Sizes = None,
    scale: float | None = None,
    eps: float | None = None,
    case: File = None,
    golden: File = None,
    save_dir: File = "counterexamples",
    timeout: float = 20,
) -> Report:
    """Tests fn(latents, feats, Wq, Wk, Wv, Wo, num_heads) in this process. The options are the command's.

    fn also gets the keys of the block's features as keywords.
    It gets nested lists; with arrays=True, NumPy arrays of the dtype (float32 for bfloat16); with
    arrays="torch", tensors of the dtype. A call is never interrupted: timeout only leaves out the largest
    cases, where fn would take more seconds than that over one of them.
    """
    from ._convert import caller

    if not callable(fn):
        raise ValueError(f"fn: {fn!r} is not callable")
    if not (0 <= seed < 2**64 and (cases is None or cases >= 0)):
        raise ValueError("seed and cases must be whole numbers from 0 to 2**64 - 1")
    if not timeout > 0:
        raise ValueError("timeout must be a number above 0")
    given = {
        "n-latents": n_latents,
        "n-feats": n_feats,
        "heads": heads,
        "head-width": head_width,
        "width": width,
        "preset": preset,
        "block": block,
        "batch": batch,
        "key-heads": key_heads,
        "feats-width": feats_width,
        "scale": None if scale is None else float(scale),
        "eps": None if eps is None else float(eps),
    }
    limits = {f"--{name}": _sizes(sizes) for name, sizes in given.items() if sizes is not None}
    name = getattr(fn, "__name__", type(fn).__name__)
    kind = _dtype_name(dtype)
    promise = (kind, rounded, _dtype_name(compute))
    return _shown(
        _core.check(
            caller(fn, arrays, kind), name, promise, seed, cases, limits, case, save_dir, golden, timeout
        )
    )


def compare(
    output: object,
    latents: Matrix,
    feats: Matrix,
    Wq: Matrix,
    Wk: Matrix,
    Wv: Matrix,
    Wo: Matrix,
    num_heads: int,
    dtype: object = None,
    *,
    rounded: bool = False,
    compute: object = None,
    **options: object,
) -> Report:
    """Judges an output that was computed from these arguments.

    Without a dtype, an output array or tensor in float32, float16 or bfloat16 gives its own.
    """
    own = _dtype_name(getattr(output, "dtype", None))
    kind = own if dtype is None and own in ("float32", "float16", "bfloat16") else _dtype_name(dtype)
    promise = (kind, rounded, _dtype_name(compute))
    return _shown(_core.compare(output, (latents, feats, Wq, Wk, Wv, Wo, num_heads), options, promise))


def _dtype_name(dtype: object) -> str | None:
    """From "float32", numpy.float32, numpy.dtype("float32"), torch.float32 and the like."""
    if dtype is None:
        return None
    return str(getattr(dtype, "__name__", getattr(dtype, "name", dtype))).rpartition(".")[2]


def _sizes(sizes: Sizes | float | Iterable[str]) -> str:
    if isinstance(sizes, range) and sizes.step == 1:
        return f"{sizes.start}-{sizes.stop - 1}"
    if isinstance(sizes, str) or sizes is None or not hasattr(sizes, "__iter__"):
        return str(sizes)
    return ",".join(map(str, sizes))


def _shown(report: Report) -> Report:
    # pytest cuts a repr short, but shows all that a failing test printed.
    if not report.passed and "PYTEST_CURRENT_TEST" in os.environ:
        print(report)
    return report
