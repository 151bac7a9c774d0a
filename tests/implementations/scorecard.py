"""Scores `check`, and the usual tolerance rules, on wrong and correct implementations.

Prints the tables of docs/scorecard.md, and exits with 1 if `check` missed, misnamed or falsely failed any.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # One process to a core instead.

import torch

import resampler_oracle as oracle
import unfitted
from corners import CORNERS
from correct import CORRECT
from hardware import HARDWARE
from misjudged import KERNELS
from naming import UNLISTED_NAMES, acceptable_names, dtype_of
from options import OPTION_FAULTS
from unlisted import FAULTS as UNLISTED
from unusual import UNUSUAL
from wrong import MODES, WRONG

# latents, feats, d, heads: what a careful hand-written test would try.
USUAL_SHAPES = [(4, 16, 32, 4), (16, 257, 256, 4), (64, 256, 512, 8), (33, 1000, 128, 2)]

REPORTS = Path(__file__).parents[2] / "build" / "reports"

OPTION_MODES = ["float32", "bfloat16"]

EXAMPLES = f"{len(KERNELS)} examples that are easy to misjudge"
# Each with its right verdict.
SETS = {
    f"{len(CORNERS)} wrong only where large sizes meet": (CORNERS, "fail"),
    f"{len(UNUSUAL)} correct, with unusual arithmetic": (UNUSUAL, "pass"),
    f"{len(HARDWARE)} correct, as accelerators compute": (HARDWARE, "pass"),
    f"{len(unfitted.WRONG)} wrong where large sizes meet, not fitted to": (unfitted.WRONG, "fail"),
    f"{len(unfitted.RIGHT)} correct, by the same author": (unfitted.RIGHT, "pass"),
}
TWINS = {fault.twin.__name__: fault.twin for fault in OPTION_FAULTS.values()}


def usual_rules_pass(run, mode, seed):
    """Whether `run(tensors)` passes assert_close, and FlashAttention's rule, on normal random inputs."""
    dtype = getattr(torch, mode)
    eager = next(iter(CORRECT.values()))
    generator = torch.Generator().manual_seed(seed)
    close = flash = True
    for m, n, d, heads in USUAL_SHAPES:
        scales = [(m, 1), (n, 1)] + [(d, d**-0.5)] * 4
        case = [
            (torch.randn(rows, d, generator=generator, dtype=torch.float64) * s).to(dtype)
            for rows, s in scales
        ]
        truth = torch.from_numpy(oracle.fast(*case, heads))
        got = torch.as_tensor(run(*case, heads)).double()
        try:
            torch.testing.assert_close(got.to(dtype), truth.to(dtype))
        except AssertionError:
            close = False
        flash &= bool((got - truth).abs().max() <= 2 * (eager(*case, heads) - truth).abs().max())
    return close, flash


def with_linear_weights(forward):
    """Lays the weights out as nn.Linear does. PyTorch's 16-bit product on a CPU is otherwise far slower."""

    def run(latents, feats, *rest):
        weights = (W.T.contiguous().T if W.itemsize == 2 else W for W in rest[:4])
        return forward(latents, feats, *weights, rest[4])

    return run


def score_wrong(job):
    name, mode, seed = job
    with tempfile.TemporaryDirectory() as folder:
        report = oracle.check(WRONG[name](mode), dtype_of(mode), seed, arrays=True, save_dir=folder)
        case = json.loads(report.counterexample.read_text()) if report.counterexample else None
    result = {"job": job, "caught": report.verdict == "fail", "names": report.mistakes}
    result["small"] = bool(case) and len(case["latents"] + case["feats"]) <= 4 and len(case["Wq"]) <= 4
    if mode != "statement" and seed == 1:
        instance = WRONG[name](mode)
        result["usual"] = usual_rules_pass(
            lambda *a: instance(*(x.double().numpy() for x in a[:6]), a[6]), mode, seed
        )
    return result


def score_correct(job):
    name, mode, seed, cases = job

    def rounded(*arguments):
        return CORRECT[name](*arguments).round(decimals=4)

    fn = rounded if mode == "statement" else CORRECT[name]
    report = oracle.check(
        with_linear_weights(fn), dtype_of(mode), seed, cases=cases, arrays="torch", save_dir=None
    )
    usual = None if mode == "statement" else usual_rules_pass(fn, mode, seed)
    return {
        "job": job,
        "passed": report.passed,
        "used": report.allowance_used,
        "usual": usual,
        "text": str(report),
    }


def score_verdict(job):
    """For the sets on which only the verdict is scored, and the name where one is due."""
    name, mode, seed, title = job
    if name in KERNELS:
        forward, _, right, cause = KERNELS[name]
        report = oracle.check(with_linear_weights(forward), mode, seed, arrays="torch", save_dir=None)
    else:
        kernels, right = SETS[title]
        kernel, cause = kernels[name], None
        compute = getattr(kernel, "compute", None)
        report = oracle.check(kernel(mode), mode, seed, compute=compute, arrays=True, save_dir=None)
    is_right = report.verdict == right and (cause is None or report.mistakes == [cause])
    return {"job": job, "right": is_right, "text": str(report)[:500]}


def verdict_jobs(seeds):
    jobs = [(name, KERNELS[name][1], seed, EXAMPLES) for name in KERNELS for seed in seeds]
    for title, (kernels, _) in SETS.items():
        runs = []
        for turn, (name, kernel) in enumerate(kernels.items()):
            # A corner is found or missed by its shape, so it gets its narrowest type and one other.
            modes = getattr(kernel, "modes", MODES[1:])
            *wider, narrowest = modes
            runs += [
                (name, mode) for mode in ([wider[turn % len(wider)], narrowest] if name in CORNERS else modes)
            ]
        jobs += [(name, mode, seeds[turn % len(seeds)], title) for turn, (name, mode) in enumerate(runs)]
    return jobs


def report_verdicts(results):
    def of_set(title):
        return lambda rs: share([r for r in rs if r["job"][3] == title], lambda r: r["right"])

    print_table("right verdicts", results, {title: of_set(title) for title in (EXAMPLES, *SETS)}, MODES[1:])
    for result in results:
        if not result["right"]:
            print("wrong verdict:", result["job"], result["text"])
    return all(result["right"] for result in results)


def score_option(job):
    name, mode, seed = job
    kernel = (OPTION_FAULTS | TWINS)[name]
    report = oracle.check(kernel(mode), mode, seed, block=kernel.block, arrays=True, save_dir=None)
    return {"job": job, "verdict": report.verdict, "used": report.allowance_used, "text": str(report)[:500]}


def report_options(results):
    def among(kernels, rs):
        return [r for r in rs if r["job"][0] in kernels]

    def is_right(r):
        return r["verdict"] == ("pass" if r["job"][0] in TWINS else "fail")

    rows = {
        f"{len(OPTION_FAULTS)} wrong, caught": lambda rs: share(among(OPTION_FAULTS, rs), is_right),
        f"{len(TWINS)} correct twins, passed": lambda rs: share(among(TWINS, rs), is_right),
        "most allowance used": lambda rs: f"{max((r['used'] for r in among(TWINS, rs)), default=0):.0%}",
    }
    print_table("with options", results, rows, OPTION_MODES)
    for result in results:
        if not is_right(result):
            print("wrong verdict:", result["job"], result["text"])
    return all(map(is_right, results))


def score_unlisted(job):
    """Also saves the report under a number that says nothing, for a reader to find the stage from."""
    name, mode, seed = job
    fault = UNLISTED[name]
    forward = fault()
    forward.__name__ = "forward"
    report = oracle.check(forward, mode, seed, block=fault.block, arrays=True, save_dir=None)
    REPORTS.mkdir(parents=True, exist_ok=True)
    (REPORTS / f"{7 * list(UNLISTED).index(name) % len(UNLISTED) + 1:02}.txt").write_text(str(report))
    misnamed = not set(report.mistakes) <= {UNLISTED_NAMES.get(name)}
    return {
        "job": job,
        "caught": report.verdict == "fail",
        "placed": bool(report.stage or report.mistakes),
        "misnamed": misnamed,
    }


def report_unlisted(results):
    rows = {
        "caught": lambda rs: share(rs, lambda r: r["caught"]),
        "given a stage or a name": lambda rs: share(rs, lambda r: r["placed"]),
        "given a wrong name": lambda rs: share(rs, lambda r: r["misnamed"]),
    }
    print_table(f"{len(UNLISTED)} faults from no list", results, rows, MODES[1:])
    faults = [r for r in results if not r["caught"] or r["misnamed"]]
    for fault in faults:
        print("fault:", fault)
    return not faults


def share(results, holds):
    return f"{sum(map(holds, results))} / {len(results)}" if results else "-"


def print_table(title, results, rows, modes=MODES):
    print(f"\n| {title} | {' | '.join(modes)} |\n" + "|---" * (1 + len(modes)) + "|")
    for label, cell in rows.items():
        cells = (cell([r for r in results if r["job"][1] == mode]) for mode in modes)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def by_rule(index, passes):
    def cell(results):
        tried = [r for r in results if r.get("usual")]
        return share(tried, lambda r: r["usual"][index] == passes) if tried else "-"

    return cell


def report_wrong(results):
    def misnamed(r):
        return not set(r["names"]) <= acceptable_names(r["job"][0])

    def formulas(rs):
        return [r for r in rs if WRONG[r["job"][0]].is_formula]

    def catalogued(rs):
        return [r for r in formulas(rs) if acceptable_names(r["job"][0])]

    rows = {
        "caught by `check`": lambda rs: share(rs, lambda r: r["caught"]),
        "caught by `assert_close`": by_rule(0, passes=False),
        "caught by twice the baseline": by_rule(1, passes=False),
        "formula mistakes shrunk to 4 rows and d <= 4": lambda rs: share(formulas(rs), lambda r: r["small"]),
        "catalogued formula mistakes given their one name": lambda rs: share(
            catalogued(rs), lambda r: len(r["names"]) == 1 and not misnamed(r)
        ),
        "any mistake given a wrong name": lambda rs: share(rs, misnamed),
    }
    print_table(f"{len(WRONG)} wrong implementations, runs", results, rows)
    faults = [r for r in results if not r["caught"] or misnamed(r)]
    faults += [r for r in formulas(results) if not r["small"]] + [
        r for r in catalogued(results) if not r["names"]
    ]
    for fault in faults:
        print("fault:", fault)
    return not faults


def report_correct(results):
    rows = {
        "passed by `check`": lambda rs: share(rs, lambda r: r["passed"]),
        "most allowance used": lambda rs: f"{max((r['used'] for r in rs), default=0):.0%}",
        "passed by `assert_close`": by_rule(0, passes=True),
        "passed by twice the baseline": by_rule(1, passes=True),
    }
    print_table(f"{len(CORRECT)} correct implementations", results, rows)
    for result in results:
        if not result["passed"]:
            print("false alarm:", result["job"], result["text"])
    return all(result["passed"] for result in results)


def pin_to_a_core(counter):
    with counter.get_lock():
        counter.value += 1
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[counter.value - 1]})


def score_all(pool, score, jobs):
    results = []
    for result in pool.imap_unordered(score, jobs):
        results.append(result)
        print(f"{len(results)}/{len(jobs)}", *result["job"][:3], file=sys.stderr)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="for each wrong implementation")
    parser.add_argument("--cases", type=int, default=5000, help="for each correct implementation")
    parser.add_argument("--only", default="", help="implementations whose name contains this")
    parser.add_argument(
        "--tables", default="wrong,unlisted,verdicts,options,correct", help="which to measure, in order"
    )
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    wrong = [(n, mode, seed) for n in WRONG if options.only in n for mode in WRONG[n].modes for seed in seeds]
    correct = [
        (n, mode, seed, options.cases)
        for seed, n in enumerate(CORRECT)
        if options.only in n
        for mode in MODES
    ]
    verdicts = [job for job in verdict_jobs(seeds) if options.only in job[0]]
    with_options = [(n, mode, 1) for n in TWINS | OPTION_FAULTS if options.only in n for mode in OPTION_MODES]
    unlisted = [(n, UNLISTED[n].dtype, 1) for n in UNLISTED if options.only in n]
    tables = {
        "unlisted": (unlisted, score_unlisted, report_unlisted),
        "wrong": (wrong, score_wrong, report_wrong),
        "verdicts": (verdicts, score_verdict, report_verdicts),
        "options": (with_options, score_option, report_options),
        "correct": (correct, score_correct, report_correct),
    }
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.Pool(cores, pin_to_a_core, [multiprocessing.Value("i")]) as pool:
        chosen = (tables[name] for name in options.tables.split(","))
        clean = [report(score_all(pool, score, jobs)) for jobs, score, report in chosen if jobs]
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()
