"""Ordinary ways to write a solution, and ordinary places to run one."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cases import EXAMPLES, ROOT, golden, random_tensors, wrapped_solution, write
from resampler_oracle import check, fast

RIGHT = (EXAMPLES / "solution.py").read_text()
FEW = (
    "--cases",
    6,
    "--n-latents",
    2,
    "--n-feats",
    3,
    "--heads",
    2,
    "--head-width",
    2,
    "--python",
    sys.executable,
)
IN_A_POOL = """
import multiprocessing
right, pools = resampler_forward, []
def work(*a):
    return right(*a)
def resampler_forward(*a):
    pools or pools.append(multiprocessing.get_context("METHOD").Pool(1))
    return pools[0].apply(work, a)
"""


def run_python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=100, **options
    )


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
@pytest.mark.parametrize("name", ["mine.py", "my kernel-v1.2.py", "json.py"])
def test_multiprocessing(oracle, method, name):
    oracle("check", write(f"src/{name}", RIGHT + IN_A_POOL.replace("METHOD", method)), *FEW)
    assert os.listdir("src") == [name]


@pytest.mark.parametrize(
    ("path", "line", "packages"),
    [
        ("pkg/solution.py", "from .maths import resampler_forward", ["pkg"]),
        ("pkg/pkg.py", "from .maths import resampler_forward", []),
        ("pkg/sub/solution.py", "from ..maths import resampler_forward", ["pkg", "pkg/sub"]),
    ],
)
def test_relative_imports(oracle, path, line, packages):
    write("pkg/maths.py", RIGHT)
    for package in packages:
        write(f"{package}/__init__.py", "")
    oracle("check", write(path, line + IN_A_POOL.replace("METHOD", "spawn")), *FEW)


def test_relative_imports_in_a_folder_with_a_dot(oracle):
    write("v1.2/maths.py", RIGHT)
    oracle("check", write("v1.2/solution.py", "from .maths import resampler_forward"), *FEW)


@pytest.mark.parametrize("message", ["'x' * 9999", "'line\\n' * 9999", "'\\udc80' * 9999"])
def test_a_long_message_keeps_its_type(oracle, message):
    body = f"raise OverflowError('start ' + {message})"
    assert "OverflowError: start" in oracle("check", wrapped_solution(body), *FEW, code=1).stdout
    assert "OverflowError: start" in str(check(lambda *a: exec(body), cases=3, save_dir=None))


STICKY = """right.broken = getattr(right, "broken", False) or len(a[1]) == 5
    if right.broken: raise RuntimeError("an illegal memory access")
    return right(*a)"""


@pytest.mark.parametrize("limits", [("--n-feats", "1-9"), ("--n-feats", "5,6", "--heads", 4)])
@pytest.mark.long
def test_an_error_that_persists_is_blamed_on_its_own_case(oracle, limits):
    output = oracle("check", wrapped_solution(STICKY), *limits, "--json", "-", code=1).stdout
    report = json.loads(output)
    assert not report["mistakes"] and all("5 feats" in failure["shape"] for failure in report["failures"])
    assert len(json.loads(Path(report["counterexample"]).read_text())["feats"]) == 5


def test_an_error_that_persists_in_this_process():
    scope = {}
    exec(wrapped_solution(STICKY).read_text(), scope)
    report = check(scope["resampler_forward"], n_feats="1-9")
    assert json.loads(report.to_json())["failed"] == 1 and not report.mistakes
    assert len(json.loads(report.counterexample.read_text())["feats"]) == 5


def test_a_crash_is_seen_though_sigchld_is_ignored(oracle):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    assert (
        "exited with status 7"
        in oracle("check", "--", "sh", "-c", "exit 7", code=1, preexec_fn=ignore).stdout
    )


def test_threads(oracle):
    np.savez("case.npz", num_heads=4, **random_tensors(32, 200, 256))
    answer = oracle("forward", "case.npz", "--threads", 1).stdout

    def refuse_threads():  # No stack of this size can be had.
        resource.setrlimit(resource.RLIMIT_STACK, (2**46, resource.RLIM_INFINITY))

    assert oracle("forward", "case.npz", "--threads", 5, preexec_fn=refuse_threads).stdout == answer
    oracle("forward", "case.npz", "--threads", 0, code=2)
    bad = {**os.environ, "RESAMPLER_ORACLE_THREADS": "many"}
    assert "RESAMPLER_ORACLE_THREADS: 'many'" in oracle("forward", "case.npz", env=bad, code=2).stderr
    assert oracle("forward", "case.npz", "--threads", 3, env=bad).stdout == answer


def test_a_locale_with_a_decimal_comma():
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", Path.cwd() / "de"], check=True)
    write("g/case.json", golden("sample") | {"num_heads": 1.0})
    code = """if True:
        import locale, resampler_oracle as oracle
        locale.setlocale(locale.LC_ALL, "de")
        assert locale.localeconv()["decimal_point"] == ","
        report = oracle.check(oracle.resampler_forward, golden="g")
        assert report and ',' not in report.to_junit().split('time="')[1][:8]
        assert locale.localeconv()["decimal_point"] == ","
    """
    result = run_python(code, env={**os.environ, "LOCPATH": str(Path.cwd())})
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "call",
    [
        "oracle.fast(*case)",
        "oracle.exact(*case)",
        "oracle.check(oracle.fast, 'float64', arrays=True)",
        "oracle.check(lambda *a: [time.sleep(0.001) for _ in range(10**6)])",
    ],
)
def test_a_daemon_thread_at_exit(call):
    code = f"""if True:
        import threading, time, numpy, resampler_oracle as oracle
        case = *[numpy.ones((300, 300)) / 32] * 6, 1
        def work():
            while True:
                {call}
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        slow = time.slow = SlowExit()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.3)
    """
    result = run_python(code)
    assert (result.returncode, result.stderr) == (0, "")


def offering(protocol, array):
    return type("Foreign", (), {name: property(lambda _, n=name: getattr(array, n)) for name in protocol})()


@pytest.mark.parametrize(
    "wrap",
    [
        memoryview,
        lambda array: offering(["__array_interface__"], array),
        lambda array: offering(["__array__"], array),
        lambda array: offering(["__dlpack__", "__dlpack_device__"], array),
    ],
)
def test_strides_in_every_array_protocol(wrap):
    tensors = list(random_tensors(3, 5, 4).values())
    for strided in ([np.asfortranarray(t) for t in tensors], [np.repeat(t, 2, 1)[:, ::2] for t in tensors]):
        assert (fast(*map(wrap, strided), 2) == fast(*tensors, 2)).all()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-O3", None),
        ("-ffast-math", "fast-math"),
        ("-Ofast", "fast-math"),
        ("-ffinite-math-only", "fast-math"),
        ("-funsafe-math-optimizations", "fast-math"),
        *[("-mfpmath=387", "x87")] * (os.uname().machine == "x86_64"),
    ],
)
def test_flags_that_would_break_the_proof_stop_the_build(flags, cause):
    command = [
        os.environ.get("CXX", "g++"),
        "-fsyntax-only",
        flags,
        ROOT / "reference/src/strict_arithmetic.cpp",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0 and cause in result.stderr if cause else result.returncode == 0
