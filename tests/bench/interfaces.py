"""Times each command and call on small, usual and ten-times-usual inputs, for docs/performance.md."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import peers
import resampler_oracle as oracle

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["RESAMPLER_BUILD"])
NAMES = ("latents", "feats", "Wq", "Wk", "Wv", "Wo")
SHAPES = [(3, 10, 8, 2), (24, 400, 640, 10), (24, 26_000, 640, 10)]


def seconds(run):
    """The best run of half a second's worth."""
    times = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def command(line, code=0):
    def run():
        words = line.replace("FRESH", tempfile.mkdtemp(dir=".")).split()
        result = subprocess.run([BUILD / "resampler-oracle", *words], capture_output=True)
        assert result.returncode == code, (line, result.stdout, result.stderr)

    return seconds(run)


def shown(time):
    return "-" if time is None else f"{time:.3g} s" if time >= 1 else f"{1e3 * time:.3g} ms"


def time_shape(shape):
    case = peers.random_case(*shape)
    lists = [matrix.tolist() for matrix in case[:6]]
    output = peers.numpy_direct(*case)
    Path("case.json").write_text(json.dumps({**dict(zip(NAMES, lists, strict=True)), "num_heads": case[6]}))
    save_file(dict(zip(NAMES, case, strict=False)), "case.safetensors", {"num_heads": str(case[6])})
    np.savez("case.npz", **dict(zip(NAMES, case, strict=False)), num_heads=case[6])
    save_file({"output": output}, "right.safetensors")
    save_file({"output": output - case[0]}, "wrong.safetensors")
    native = json.loads(subprocess.check_output([BUILD / "tests/bench_native", *map(str, shape)]))
    compare = "compare case.safetensors {}.safetensors --dtype float32"
    return {
        "C++ `fast_forward`": native["fast"],
        "C++ `proven_answer`": native["proven"],
        "Python `fast`": seconds(lambda: oracle.fast(*case)),
        "Python `exact`": seconds(lambda: oracle.exact(*case)),
        "Python `resampler_forward`, lists": seconds(lambda: oracle.resampler_forward(*lists, case[6])),
        "Python `compare`": seconds(lambda: oracle.compare(output, *case, "float32")),
        "`forward`, safetensors": command("forward case.safetensors"),
        "`forward`, .npz": command("forward case.npz"),
        "`forward`, JSON": command("forward case.json"),
        "`forward --engine reference`": command("forward case.safetensors --engine reference")
        if shape[1] < 999
        else None,
        "`compare`, a pass": command(compare.format("right")),
        "`compare`, a fail with its diagnosis": command(compare.format("wrong"), code=1),
    }


def time_suites():
    examples = ROOT / "docs/examples"
    numpy_solution = f"check {examples}/solution_numpy.py --python {sys.executable}"
    return {
        "`check`, pure Python": command(f"check {examples}/solution.py"),
        "`check`, NumPy": command(numpy_solution),
        "`check`, NumPy, `--dtype float32 --rounded`": command(f"{numpy_solution} --dtype float32 --rounded"),
        "`check`, NumPy, `--golden golden/cases`": command(
            f"{numpy_solution.replace('_numpy', '_options')} --golden {ROOT}/golden/cases"
        ),
        "`check`, Node.js": command(f"check -- node {examples}/solution.mjs"),
        "Python `check`, float32 arrays": seconds(
            lambda: oracle.check(peers.numpy_direct, "float32", arrays=True)
        ),
        "the same at `ip-adapter-plus`": seconds(
            lambda: oracle.check(peers.numpy_direct, "float32", arrays=True, preset="ip-adapter-plus")
        ),
        "`generate`": command("generate FRESH"),
        "`golden verify`": command(f"golden verify {ROOT}/golden/cases"),
        "`fuzz`": command("fuzz"),
    }


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        columns = [time_shape(shape) for shape in SHAPES]
        print(f"| latents, feats, d, heads | {' | '.join(str(shape)[1:-1] for shape in SHAPES)}  |")
        print("|---|---|---|---|")
        for name in columns[0]:
            print(f"| {name} | {' | '.join(shown(column[name]) for column in columns)} |")
        print("\n| whole run | time |\n|---|---|")
        for name, value in time_suites().items():
            print(f"| {name} | {shown(value)} |")


if __name__ == "__main__":
    main()
