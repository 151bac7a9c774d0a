"""Between Python's many kinds of matrix and the float64 arrays that the C++ side reads."""

import json
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
NAMES = ("latents", "feats", "Wq", "Wk", "Wv", "Wo")


def _untensored(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        # Left for NumPy to widen, since PyTorch's threads may flush subnormals. bfloat16 only gains zeros.
        return (value.detach().float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") and not hasattr(value, "tolist"):
        return np.from_dlpack(value)
    return value


def _plain(value: Any) -> object:
    if getattr(value, "ndim", 0) > 0:
        return value.tolist()
    try:
        return repr(value) if np.iscomplexobj(value) else float(value)
    except (TypeError, ValueError):
        return repr(value)


def to_array_or_json(value: object) -> Array | str:
    """A contiguous float64 matrix; or, for anything else, JSON that the command's reader reads or refuses."""
    value = _untensored(value)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # Ragged, or rows that are tensors.
        array = np.empty(0, dtype=object)
    if array.ndim == 3 and len(array) == 1 and not isinstance(value, list | tuple):
        array = array[0]
    if array.ndim == 2 and array.dtype.kind != "b" and np.can_cast(array.dtype, np.float64, "same_kind"):
        return np.require(array, np.float64, ["C_CONTIGUOUS", "ALIGNED"])
    if array.ndim > 2 and array.size > 0:
        return json.dumps(f"an array of shape {array.shape}")
    try:
        return json.dumps(value, default=_plain)
    except (ValueError, TypeError, RecursionError):
        return json.dumps(f"a {type(value).__name__} that is not a matrix")


def _converter(arrays: bool | str, dtype: str | None) -> Callable[[Array], Any]:
    """Each call makes a fresh copy for the implementation."""
    name = dtype or "float64"
    if arrays == "torch":
        import torch

        return lambda matrix: torch.tensor(matrix, dtype=getattr(torch, name))
    if arrays in (True, "numpy"):
        return lambda matrix: matrix.astype("float32" if name == "bfloat16" else name)
    if arrays is False:
        return lambda matrix: matrix.tolist()
    raise ValueError(f"arrays: {arrays!r} is not False, True, 'numpy' or 'torch'")


def _differs(argument: Any, original: Array) -> bool:
    try:
        now = np.asarray(_untensored(argument))
    except ValueError:
        return True
    return not (np.array_equal(now, original) or now.size == original.size == 0)


def caller(
    fn: Callable[..., object], arrays: bool | str, dtype: str | None
) -> Callable[[list[Array], int], tuple[object, str, str]]:
    """Wraps fn to return (output, names of the arguments it changed, traceback)."""
    convert = _converter(arrays, dtype)

    def call(matrices: list[Array], num_heads: int) -> tuple[object, str, str]:
        arguments = [convert(matrix) for matrix in matrices]
        try:
            output = fn(*arguments, num_heads)
        except (Exception, SystemExit) as error:
            below_this_call = error.__traceback__.tb_next if error.__traceback__ else None
            text = "".join(traceback.format_exception(type(error), error, below_this_call))
            return None, "", text.encode(errors="replace").decode()
        changed = [name for name, *pair in zip(NAMES, arguments, matrices, strict=True) if _differs(*pair)]
        return output, ",".join(changed), ""

    return call
