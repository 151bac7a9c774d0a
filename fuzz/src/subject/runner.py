"""Runs a solution file for `resampler-oracle check`, with the standard library alone.

A request is a line "latents feats d inner heads" and then the six matrices as raw doubles. A reply is a line
"ready", "usage TEXT", "raised TRACEBACK" or "output CHANGED JSON", where CHANGED names the arguments that the
solution changed, or is "-".
"""

import sys

if sys.path[0] == "":
    del sys.path[0]  # Files in the current folder must not shadow the modules below.

import gc
import json
import os
import traceback
import types
from array import array

NAMES = ("latents", "feats", "Wq", "Wk", "Wv", "Wo")


def plain(value: object) -> object:
    """Arrays and tensors become lists; other kinds of number become floats."""
    if getattr(value, "ndim", 0) > 0:
        return value.tolist()  # type: ignore[attr-defined]
    return float(value)  # type: ignore[arg-type]


def nested(flat: "array[float]", cols: int) -> "list[list[float]]":
    return [flat[start : start + cols].tolist() for start in range(0, len(flat), cols)]


def raised() -> str:
    kind, error, trace = sys.exc_info()
    below_the_runner = trace.tb_next if trace else None
    return "raised " + json.dumps("".join(traceback.format_exception(kind, error, below_the_runner))[-4000:])


def differs(argument: "list[list[float]]", original: "list[list[float]]") -> bool:
    try:
        return argument != original
    except ValueError:  # Its rows were replaced by arrays.
        return True


def serve(path: str) -> None:
    # The solution's own input and print must not touch the protocol.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    sys.argv = [path]
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module = sys.modules["resampler_solution"] = types.ModuleType("resampler_solution")
    module.__file__ = os.path.abspath(path)
    try:
        with open(path, "rb") as source:
            exec(compile(source.read(), path, "exec"), vars(module))
    except BaseException:
        print(raised(), file=replies)
        return
    if not callable(getattr(module, "resampler_forward", None)):
        print("usage", json.dumps("does not define a function resampler_forward"), file=replies)
        return
    print("ready", file=replies)

    for header in iter(requests.readline, b""):
        m, n, d, inner, heads = map(int, header.split())
        shapes = [(m, d), (n, d), (d, inner), (d, inner), (d, inner), (inner, d)]
        collecting = gc.isenabled()
        gc.disable()  # It would walk the new lists again and again.
        originals = [nested(array("d", requests.read(8 * rows * cols)), cols) for rows, cols in shapes]
        arguments = [[row[:] for row in matrix] for matrix in originals]
        if collecting:
            gc.enable()
        try:
            result = module.resampler_forward(*arguments, heads)
        except BaseException:
            print(raised(), file=replies)
            continue
        try:
            text = json.dumps(result, default=plain)
        except (TypeError, ValueError, RecursionError):
            text = json.dumps(f"a {type(result).__name__} that does not hold plain numbers")
        changed = [NAMES[i] for i in range(len(NAMES)) if differs(arguments[i], originals[i])]
        print("output", ",".join(changed) or "-", text, file=replies)


serve(sys.argv[1])
