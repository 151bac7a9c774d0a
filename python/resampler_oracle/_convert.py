"""Between Python's many kinds of matrix and the float64 arrays that the C++ side reads."""

import json
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
BY_POSITION = 6


def _untensored(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        # Left for NumPy to widen if it can, since PyTorch's threads may flush subnormals.
        is_foreign = value.is_floating_point() and value.element_size() < 4 and value.dtype != torch.float16
        return (value.detach().float() if is_foreign else value).numpy(force=True)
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


def to_array_or_json(value: object, is_mask: bool) -> Array | str:
    """A contiguous float64 array; or, for anything else, JSON that the command's reader reads or refuses."""
    value = _untensored(value)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # Ragged, or rows that are tensors.
        array = np.empty(0, dtype=object)
    is_numbers = np.can_cast(array.dtype, np.float64, "same_kind") and (is_mask or array.dtype.kind != "b")
    if is_numbers and (array.ndim >= 2 or (array.ndim == 1 and not isinstance(value, list | tuple))):
        return np.require(array, np.float64, ["C_CONTIGUOUS", "ALIGNED"])
    if (array.ndim > 2 or array.dtype.kind == "c" and hasattr(value, "dtype")) and array.size > 0:
        return json.dumps(f"an array of {array.dtype}")
    try:
        return json.dumps(value, default=_plain)
    except (ValueError, TypeError, RecursionError):
        return json.dumps(f"a {type(value).__name__} that is not a matrix")


def scalar_text(value: object) -> str:
    """As JSON, if it is a single number, flag or word; else nothing."""
    value = _untensored(value)
    if getattr(value, "size", 0) == 1:
        value = np.asarray(value).item()
    return json.dumps(value, default=_plain) if np.isscalar(value) else ""


def _converter(arrays: bool | str, dtype: str | None) -> Callable[[Array, bool], Any]:
    """Each call makes a fresh copy for the implementation: of numbers, or of a mask."""
    name = dtype or "float64"
    if arrays == "torch":
        import torch

        return lambda x, is_mask: torch.tensor(x, dtype=torch.bool if is_mask else getattr(torch, name))
    if arrays in (True, "numpy"):
        return lambda x, is_mask: x.astype("bool" if is_mask else "float32" if name == "bfloat16" else name)
    if arrays is False:
        return lambda x, is_mask: (x != 0 if is_mask else x).tolist()
    raise ValueError(f"arrays: {arrays!r} is not False, True, 'numpy' or 'torch'")


def _differs(argument: Any, original: Array) -> bool:
    try:
        now = np.asarray(_untensored(argument))
    except ValueError:
        return True
    return not (np.array_equal(now, original) or now.size == original.size == 0)


def caller(
    fn: Callable[..., object], arrays: bool | str, dtype: str | None
) -> Callable[[dict[str, Array], int, dict[str, str]], tuple[object, str, str]]:
    """Wraps fn to return (output, names of the arguments it changed, traceback)."""
    convert = _converter(arrays, dtype)

    def call(
        originals: dict[str, Array], num_heads: int, settings: dict[str, str]
    ) -> tuple[object, str, str]:
        tensors = {name: convert(x, name == "mask") for name, x in originals.items()}
        options = dict(list(tensors.items())[BY_POSITION:]) | {
            key: json.loads(text) for key, text in settings.items()
        }
        try:
            output = fn(*list(tensors.values())[:BY_POSITION], num_heads, **options)
        except (Exception, SystemExit) as error:
            below_this_call = error.__traceback__.tb_next if error.__traceback__ else None
            text = "".join(traceback.format_exception(type(error), error, below_this_call))
            return None, "", text.encode(errors="replace").decode()
        return output, ",".join(name for name in tensors if _differs(tensors[name], originals[name])), ""

    return call
