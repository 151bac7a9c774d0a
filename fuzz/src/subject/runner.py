"""Runs a solution file for `resampler-oracle check`, with the standard library alone.

A request is a line of JSON with num_heads, any settings, and "shapes" by the tensors' names. The tensors
follow in that order. Each is a line "dense" and its raw doubles, or a line with a count, and that many 64-bit
places and doubles among zeros. A reply is a line "ready", "usage TEXT", "raised TRACEBACK" or
"output CHANGED JSON", where CHANGED names the arguments that the solution changed, or is "-". A NumPy
matrix is instead "array CHANGED ITEMS ROWS COLUMNS HEX", with the bytes of its doubles.
"""

import sys

if sys.path[0] == "":
    del sys.path[0]  # Files in the current folder must not shadow the modules below.

import ast
import contextlib
import gc
import importlib.util
import json
import math
import os
import traceback
import types
from array import array
from io import BufferedReader
from typing import Any, TextIO

BY_POSITION = 6
MANY_NUMBERS = 100_000  # Arbitrary: from here on, collecting garbage takes time.


def plain(value: object) -> object:
    """Arrays and tensors become lists; other kinds of number become floats."""
    if getattr(value, "ndim", 0) > 0:
        return value.tolist()  # type: ignore[attr-defined]
    return float(value)  # type: ignore[arg-type]


def encoded(result: Any) -> "tuple[str, str]":
    is_numpy = type(result) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if is_numpy and result.dtype.kind == "f" and result.ndim in (2, 3) and result.size > 0:
        items, rows, cols = [0, *result.shape][-3:]
        return "array", f"{items} {rows} {cols} {result.astype(float).tobytes().hex()}"
    try:
        return "output", json.dumps(result, default=plain)
    except (TypeError, ValueError, RecursionError):
        return "output", json.dumps(f"a {type(result).__name__} that does not hold plain numbers")


def read_matrix(requests: BufferedReader, rows: int, cols: int) -> "list[list[float]]":
    count = requests.readline()
    if count == b"dense\n":
        flat = array("d", requests.read(8 * rows * cols))
        return [flat[row * cols : (row + 1) * cols].tolist() for row in range(rows)]
    matrix = [[0.0] * cols for _ in range(rows)]
    places = array("Q", requests.read(8 * int(count)))
    for i, value in enumerate(array("d", requests.read(8 * int(count)))):
        matrix[places[i] // cols][places[i] % cols] = value
    return matrix


def read_tensor(requests: BufferedReader, name: str, shape: "list[int]") -> "list[Any]":
    items, height, cols = [1, 1, *shape][-3:]
    rows: list[Any] = read_matrix(requests, items * height, cols)
    if name == "mask":
        rows = [[x != 0 for x in row] for row in rows]
    if len(shape) == 3:
        return [rows[item * height : (item + 1) * height] for item in range(items)]
    return rows if len(shape) == 2 else list(rows[0])


def copied(tensor: "list[Any]") -> "list[Any]":
    return [copied(part) for part in tensor] if tensor and isinstance(tensor[0], list) else tensor[:]


def raised() -> str:
    kind, error, trace = sys.exc_info()
    below_the_runner = trace.tb_next if trace else None
    parts = traceback.format_exception(kind, error, below_the_runner)
    text = "".join(part[:2000] for part in parts[-20:])
    return "raised " + json.dumps(text.encode(errors="replace").decode())


def imports_as(name: str, path: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin == path


def load(path: str) -> types.ModuleType:
    """Under the name by which other processes can import it, as multiprocessing's spawn and forkserver do."""
    with open(path, "rb") as source:
        tree = ast.parse(source.read(), path)
    path = os.path.realpath(path)
    folder = root = os.path.dirname(path)
    name = os.path.splitext(os.path.basename(path))[0]
    levels = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    # Relative imports need the packages around the file.
    while levels and root != "/" and (name.count(".") < levels or os.path.exists(f"{root}/__init__.py")):
        root, package = os.path.split(root)
        name = f"{package}.{name}"
    hides_package = os.path.exists(f"{folder}/{name.partition('.')[0]}.py")
    sys.path[:0] = dict.fromkeys([root, root if hides_package else folder])

    module = types.ModuleType(name)
    module.__file__, module.__package__ = path, name.rpartition(".")[0]
    if not imports_as(name, path):
        # The name is taken, or has a dot. multiprocessing then runs the main module's file under this one.
        module.__name__, module.__package__ = "__mp_main__", "resampler_solution" if levels else ""
        sys.modules["__main__"] = module
        sys.modules["resampler_solution"] = types.ModuleType("resampler_solution")
        sys.modules["resampler_solution"].__path__ = [folder]
    sys.modules[module.__name__] = module
    exec(compile(tree, path, "exec"), vars(module))
    return module


def differs(argument: "list[Any]", original: "list[Any]") -> bool:
    try:
        return argument != original
    except ValueError:  # Its rows were replaced by arrays.
        return True


def answer(module: types.ModuleType, header: bytes, requests: BufferedReader, replies: TextIO) -> None:
    """The lists are freed on return, while the reply is judged, and before the next ones are built."""
    settings = json.loads(header)
    shapes, heads = settings.pop("shapes"), settings.pop("num_heads")
    collecting = gc.isenabled()
    gc.disable()  # It would walk the new lists again and again.
    originals = {name: read_tensor(requests, name, shape) for name, shape in shapes.items()}
    tensors = {name: copied(tensor) for name, tensor in originals.items()}
    options = dict(list(tensors.items())[BY_POSITION:])
    if sum(map(math.prod, shapes.values())) > MANY_NUMBERS:
        gc.freeze()  # These two make the lists old, which spares them the next collections too.
        gc.unfreeze()
    if collecting:
        gc.enable()
    try:
        result = module.resampler_forward(*list(tensors.values())[:BY_POSITION], heads, **options, **settings)
    except BaseException:
        print(raised(), file=replies)
        return
    kind, text = encoded(result)
    changed = [name for name in tensors if differs(tensors[name], originals[name])]
    print(kind, ",".join(changed) or "-", text, file=replies)


def keep_freed_memory() -> None:
    """glibc would give each large case's memory back, and take it again page by page for the next."""
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def serve(path: str) -> None:
    # The solution's own input and print must not touch the protocol.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    keep_freed_memory()
    sys.argv = [path]
    sys.dont_write_bytecode = True
    # Idle OpenBLAS threads would spin for 2^28 cycles, on the core that makes the next case.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    try:
        module = load(path)
    except BaseException:
        print(raised(), file=replies)
        return
    if not callable(getattr(module, "resampler_forward", None)):
        print("usage", json.dumps("does not define a function resampler_forward"), file=replies)
        return
    print("ready", file=replies)

    for header in iter(requests.readline, b""):
        answer(module, header, requests, replies)


serve(sys.argv[1])
