"""The engines beside NumPy, PyTorch and Arb, in one run. Prints the tables of docs/performance.md."""

import argparse
import json
import os
import subprocess
import time
from statistics import geometric_mean

import flint
import numpy as np
import threadpoolctl
import torch

import peers
import resampler_oracle as oracle
from structured import DEEP, STRUCTURED

# latents, feats, d, heads
MODEL_SHAPES = [
    (4, 257, 768, 12),
    (16, 257, 1280, 20),
    (32, 600, 512, 8),
    (64, 257, 1024, 16),
    (64, 256, 1536, 16),
    (64, 2048, 1536, 16),
    (64, 1024, 3584, 28),
]
OTHER_SHAPES = [
    (1, 729, 1152, 16),
    (8, 50, 320, 5),
    (10, 5000, 200, 4),
    (37, 1370, 900, 9),
    (96, 1024, 2048, 16),
    (128, 197, 768, 12),
    (256, 3000, 512, 1),
    (512, 512, 256, 8),
]
FLAMINGO = MODEL_SHAPES[4]


def native(*arguments):
    program = os.path.join(os.environ["RESAMPLER_BUILD"], "tests", "bench_native")
    return json.loads(subprocess.check_output([program, *map(str, arguments)]))


def best_times(contenders, rounds):
    """Takes turns, so that a slow spell of the machine meets everyone."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.15)  # The last contender's idle threads spin for a while.
            end = time.perf_counter() + 0.2
            while (start := time.perf_counter()) < end:
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def checked_times(contenders, rounds):
    """The first contender says what is right."""
    expected = next(iter(contenders.values()))()
    for name, run in contenders.items():
        np.testing.assert_allclose(run(), expected, rtol=0, atol=5.0001e-5 if name == "proven" else 1e-10)
    return best_times(contenders, rounds)


def time_shape(shape, rounds):
    case = peers.random_case(*shape)
    tensors = [*map(torch.from_numpy, case[:6]), case[6]]
    contenders = {
        "numpy": lambda: peers.numpy_direct(*case),
        "torch": lambda: peers.torch_attention(*tensors),
        "reordered": lambda: peers.numpy_reordered(*case),
        "fast": lambda: oracle.fast(*case),
        "proven": lambda: oracle.exact(*case),
    }
    return checked_times(contenders, rounds)


def time_options(shape, rounds, options):
    case = peers.random_case(*shape)
    tensors = [*map(torch.from_numpy, case[:6]), case[6]]
    given = {key: torch.from_numpy(value) for key, value in options.items()}
    peer = peers.torch_with_options if options else peers.torch_attention
    contenders = {
        "torch": lambda: peer(*tensors, **given),
        "fast": lambda: oracle.fast(*case, **options),
        "proven": lambda: oracle.exact(*case, **options),
    }
    return checked_times(contenders, rounds)


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def shape_table(shapes, rounds, peak):
    print()
    print_row("shape", "NumPy", "PyTorch", "reordered", "fast", "speed-up", "of peak", "proven", "vs NumPy")
    print_row(*["---"] * 9)
    fast_ratios, proven_ratios = [], []
    for shape in shapes:
        t = time_shape(shape, rounds)
        fast_ratios.append(min(t["numpy"], t["torch"]) / t["fast"])
        proven_ratios.append(t["numpy"] / t["proven"])
        *ms, proven_ms = (f"{1e3 * seconds:.{2 if seconds < 0.01 else 1}f}" for seconds in t.values())
        of_peak = f"{native(*shape)['operations'] / t['fast'] / peak:.0%}"
        print_row(
            str(shape)[1:-1], *ms, f"{fast_ratios[-1]:.2f}x", of_peak, proven_ms, f"{proven_ratios[-1]:.2f}x"
        )
    fast_mean, proven_mean = (f"{geometric_mean(ratios):.2f}x" for ratios in (fast_ratios, proven_ratios))
    print_row("geometric mean", "", "", "", "", fast_mean, "", "", proven_mean)


def options_table(shapes, rounds):
    blocks = ["no options", "norms, biases, mask", "and norms on Q and K"]
    print("\nEach cell is fast's speed-up over PyTorch, and proven's time over fast's.\n")
    print_row("shape", *blocks)
    print_row(*["---"] * (1 + len(blocks)))
    ratios = []
    for shape in shapes:
        choices = [{}, peers.random_options(*shape, False), peers.random_options(*shape, True)]
        times = [time_options(shape, rounds, options) for options in choices]
        ratios.append([(t["torch"] / t["fast"], t["proven"] / t["fast"]) for t in times])
        print_row(str(shape)[1:-1], *(f"{a:.2f}x, {b:.2f}x" for a, b in ratios[-1]))
    print_row("geometric mean", *(f"{a:.2f}x, {b:.2f}x" for a, b in np.exp(np.log(ratios).mean(axis=0))))


def against_arb(rounds, threads):
    case = peers.random_case(*FLAMINGO)
    flint.ctx.prec, flint.ctx.threads = 64, threads
    inputs = peers.arb_inputs(*case)
    start = time.perf_counter()
    balls = peers.arb_forward(*inputs)
    seconds = time.perf_counter() - start
    ours = np.rint(oracle.exact(*case) * 1e4).astype(int).ravel().tolist()
    units = peers.arb_units(balls)
    assert all(theirs is None or theirs == mine for theirs, mine in zip(units, ours, strict=True))
    proven = best_times({"proven": lambda: oracle.exact(*case)}, rounds)["proven"]
    print(
        f"\nArb at 64 bits: {seconds:.2f} s; proven: {1e3 * proven:.1f} ms; {seconds / proven:.0f}x. "
        f"Arb settles {sum(u is not None for u in units)} of {len(units)} entries, all equal to ours."
    )


def structured_table(threads):
    shapes = [(16, 240, 512, 8), FLAMINGO]
    flint.ctx.prec, flint.ctx.threads = 64, threads

    def seconds(run, arguments):
        start = time.perf_counter()
        run(*arguments)
        return f"{time.perf_counter() - start:.2f}"

    print()
    print_row("seconds", *(str(shape)[1:-1] for shape in shapes))
    print_row(*["---"] * (1 + len(shapes)))
    print_row(
        "Arb on ordinary numbers",
        *(seconds(peers.arb_forward, peers.arb_inputs(*peers.random_case(*s))) for s in shapes),
    )
    for name, make in STRUCTURED.items():
        print_row(name, *(seconds(oracle.exact, make(*shape)) for shape in shapes))
    for name, make in DEEP.items():
        print_row(name, seconds(oracle.exact, make(*shapes[0])), "-")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["structured", "options"], help="print just this table")
    options = parser.parse_args()
    rounds, peak = options.rounds, native()
    if options.only != "options":
        structured_table(peak["threads"])
    if options.only != "structured":
        options_table(MODEL_SHAPES + OTHER_SHAPES, rounds)
    if options.only:
        return
    kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info()} - {None}
    print(f"{peak['threads']} cores, {peak['target']}, FMA peak {peak['flops'] / 1e9:.0f} GFLOP/s.")
    print(f"NumPy {np.__version__} on OpenBLAS kernel {', '.join(kernels)}, PyTorch {torch.__version__}.")
    print("A shape is latents, feats, d, heads. Times are in ms.")
    shape_table(MODEL_SHAPES, rounds, peak["flops"])
    shape_table(OTHER_SHAPES, rounds, peak["flops"])
    against_arb(rounds, peak["threads"])
    for shape in [(2, 2, 2, 1), (4, 8, 8, 2), (8, 16, 8, 4)]:
        t, from_cpp = time_shape(shape, 1), native(*shape)["fast"]
        print(
            f"Tiny {shape}: NumPy {1e6 * t['numpy']:.1f} us; fast from C++ {1e6 * from_cpp:.2f} us "
            f"({t['numpy'] / from_cpp:.1f}x), from Python {1e6 * t['fast']:.2f} us."
        )
    for shape in [(64, 100_000, 256, 8), (256, 100_000, 64, 8)]:
        extra, inputs = (size / 1e6 for size in map(native(*shape).get, ("extra_bytes", "input_bytes")))
        print(f"Memory {shape}: {extra:.1f} MB beyond inputs of {inputs:.0f} MB.")
    if peak["target"].startswith("AVX"):
        avx2 = native(*FLAMINGO, "AVX2")
        print(f"AVX2 at {FLAMINGO}: fast {1e3 * avx2['fast']:.1f} ms, proven {1e3 * avx2['proven']:.1f} ms.")


if __name__ == "__main__":
    main()
