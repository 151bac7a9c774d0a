import _thread
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import resampler_oracle
from cases import NAMES, arguments, golden, write
from resampler_oracle import check, compare, exact, fast, resampler_forward
from wrong import WRONG, Correct

CASE = golden("two-heads")
FORMS = {
    "lists": lambda m: m,
    "tuples of fractions": lambda m: tuple(tuple(map(Fraction, row)) for row in m),
    "rows of arrays": lambda m: list(np.array(m)),
    "float64": np.array,
    "float16": np.float16,
    "bfloat16": lambda m: np.array(m, ml_dtypes.bfloat16),
    "big-endian": lambda m: np.array(m, ">f8"),
    "column-major": np.asfortranarray,
    "strided": lambda m: np.repeat(m, 2, axis=1)[:, ::2],
    "a batch of one": lambda m: np.array([m]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_matrix_gives_the_answer(form):
    values = [*map(FORMS[form], arguments(CASE)[:6]), np.int64(2)]
    expected = [CASE["expected"]] if form == "a batch of one" else CASE["expected"]
    assert resampler_forward(*values) == exact(*values).tolist() == expected
    assert 0 < np.abs(fast(*values) - CASE["expected"]).max() < 5e-5


def test_no_feats_and_keyword_arguments():
    case = golden("no-feats")
    assert resampler_forward(**{name: case[name] for name in NAMES}) == case["expected"]


def test_float64_arrays_are_not_copied():
    """By the peak memory of a fresh process, which sees the library's own allocations too."""
    script = """
import re, numpy as np, resampler_oracle as oracle
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
feats, weight = np.ones((500_000, 16)), np.eye(16)
feats.flags.writeable = False
before = peak()
for engine in (oracle.fast, oracle.exact):
    engine(weight[:1] / 3, feats, weight, weight, weight, weight, 2)
print((peak() - before) / feats.nbytes)
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 0.1


@pytest.mark.parametrize(
    "change",
    [{"feats": [[1.0] * 4, [1.0]]}, {"Wq": [[None] * 4] * 4}, {"Wk": [["1"] * 4] * 4}, {"Wo": [[1.0] * 4]},
     {"latents": []}, {"latents": [1.0] * 4}, {"Wv": [[True] * 4] * 4}, {"num_heads": 3}, {"num_heads": 0},
     {"num_heads": 2.5}, {"feats": [[float("nan")] * 4]}, {"Wv": None}],
)  # fmt: skip
@pytest.mark.parametrize("function", [exact, fast])
def test_bad_input_raises_the_commands_message(oracle, function, change):
    with pytest.raises(ValueError) as error:
        function(*arguments({**CASE, **change}))
    assert str(error.value) in oracle("forward", write("case.json", {**CASE, **change}), code=2).stderr


@pytest.mark.parametrize(
    "change", [{"num_heads": "2"}, {"num_heads": True}, {"Wq": np.eye(4) * 1j}, {"Wq": np.ones((2, 4, 4))}]
)
def test_what_only_python_can_get_wrong(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        exact(*arguments({**CASE, **change}))


def test_a_long_call_releases_the_gil_and_stops_on_ctrl_c():
    # A background job starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    rng = np.random.default_rng(0)
    latents, feats, *weights = (rng.standard_normal((rows, 4)) for rows in (8192, 10**6, 4, 4, 4, 4))
    threading.Timer(0.2, _thread.interrupt_main).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        exact(latents, feats, *weights, 4)  # 3e10 exponentials.
    signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < 5, "the interrupt came only after the call"


def test_check_takes_a_closure_and_gives_it_lists():
    seen = set()

    def closure(*values):
        seen.add(type(values[0][0]))
        return resampler_forward(*values)

    report = check(closure, cases=30)
    assert report and report.passed and (report.mistakes, report.cases, seen) == ([], 30, {list})


def test_check_gives_arrays_inside_the_limits():
    def kernel(latents, feats, *rest):
        assert latents.dtype == np.float16 and latents.shape[1] // rest[-1] in (8, 16) and len(feats) < 9
        return Correct("float16")(latents, feats, *rest)

    assert check(kernel, np.float16, cases=30, arrays=True, head_width=[8, 16], n_feats=range(1, 9), heads=2)


def test_check_reports_exceptions_and_changed_arguments():
    assert "ZeroDivisionError" in str(check(lambda *a: 1 / 0, cases=3))

    def in_place(latents, *rest):
        latents[:] = exact(latents, *rest)
        return latents

    assert check(in_place, cases=9, arrays=True).mistakes == ["arguments-changed"]


def test_ctrl_c_in_the_callable_is_not_a_failure():
    def interrupted(*values):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(interrupted)


@pytest.mark.parametrize(
    "option", [{"dtype": "int8"}, {"cases": 0}, {"heads": "x"}, {"seed": -1}, {"arrays": "jax"}]
)
def test_bad_options(option):
    with pytest.raises(ValueError):
        check(resampler_forward, **option)


def test_compare():
    assert compare(CASE["expected"], *arguments(CASE))
    assert compare(
        WRONG["kv-swapped"]("float32")(*arguments(CASE)), *arguments(CASE), "float32"
    ).mistakes == ["kv-swapped"]
    assert compare(None, *arguments(CASE)).verdict == "fail"


def test_pytest_shows_the_whole_diagnosis():
    write(
        "test_mine.py",
        "from resampler_oracle import *\n"
        "def test(): assert check(lambda *a: fast(*a) - a[0], 'float64', cases=30)",
    )
    output = subprocess.run(
        [sys.executable, "-m", "pytest", "test_mine.py"], capture_output=True, text=True
    ).stdout
    assert "Mistake [residual-missing]" in output and "Smallest failing case" in output


def test_the_package_carries_the_command():
    output = subprocess.check_output([sys.executable, "-m", "resampler_oracle", "--version"], text=True)
    assert output.split() == ["resampler-oracle", resampler_oracle.__version__]
