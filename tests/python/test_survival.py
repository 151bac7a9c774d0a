"""Whatever an implementation does, the result is a clear fail and no process is left."""

import os
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cases import wrapped_solution, write

PYTHON_FAULTS = {
    "raise KeyError('\\x1b[2J<&>')": "KeyError",
    "os.kill(os.getpid(), 11)": "signal 11",
    "os._exit(0)": "exited with status 0",
    "sys.exit(0)": "SystemExit",
    "time.sleep(99)": "timed out",
    "while True: print('x' * 9999, file=sys.stderr)": "timed out",
    "return None": "found null",
    "return object()": "does not hold plain numbers",
    "return [[float('nan')] * len(a[2])] * len(a[0])": "not finite",
    "return [right(*a)]": "wrong shape",
    "return right(*a) * 2": "wrong shape",
    "return [[str(x) for x in row] for row in right(*a)]": "expected a number",
}
COMMAND_FAULTS = {
    "true": "exited with status 0",
    "cat": "found an object",
    "sleep 99": "timed out",
    "yes '[[1]]'": "more than one line",
    "cat /dev/zero": "endless output",
    "yes >&2": "timed out",
    "yes ''": "timed out",
    "read x; printf 'hello \\033[31m\\377\\n'; sleep 99": "hello \\x1b[31m",
    "exec >&-; sleep 99": "timed out",
    "echo 'out of luck' >&2; exit 3": "out of luck",
}


def assert_clear_fail(oracle, message, *words):
    output = oracle("check", "--timeout", 0.5, "--cases", 6, "--junit", "junit.xml", *words, code=1).stdout
    assert message in output and "\x1b" not in output and len(output.splitlines()) < 45
    assert ElementTree.parse("junit.xml").find(".//failure") is not None


@pytest.mark.parametrize("body", PYTHON_FAULTS)
def test_python_faults(oracle, body):
    assert_clear_fail(oracle, PYTHON_FAULTS[body], wrapped_solution(body))


@pytest.mark.parametrize("script", COMMAND_FAULTS)
def test_command_faults(oracle, script):
    assert_clear_fail(oracle, COMMAND_FAULTS[script], "--", "sh", "-c", script)


def test_a_syntax_error(oracle):
    assert_clear_fail(oracle, "SyntaxError", write("broken.py", "def f(:"))


def test_never_reading_a_case_larger_than_the_pipe(oracle):
    assert_clear_fail(oracle, "timed out", "--head-width", 128, "--", "sleep", "99")


ESCAPES = "setsid sleep 99 & a=$!; sleep 99 & echo $$ $a $! > draft; mv draft pids; wait"


def assert_all_gone():
    for pid in Path("pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_no_descendant_outlives_a_time_out(oracle):
    oracle("check", "--timeout", 1, "--", "sh", "-c", ESCAPES, code=1)
    assert_all_gone()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_descendant_outlives_an_interrupt(program, number):
    process = subprocess.Popen([program, "check", "--", "sh", "-c", ESCAPES])
    while process.poll() is None and not Path("pids").exists():
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait(60) == -number
    assert_all_gone()


@pytest.mark.parametrize("redirect", ["> >(cat >> log); wait $!", "<&- >> log", "--json /dev/stdout >> log"])
def test_the_callers_plumbing_is_left_alone(program, redirect):
    write("log", "earlier\n")
    script = f'"$0" check {wrapped_solution("return right(*a)")} --cases 3 {redirect}'
    # Bash may not wait for `cat`, but reading to the end of the stderr that it inherits does.
    subprocess.run(["bash", "-ec", script, program], check=True, stderr=subprocess.PIPE)
    assert Path("log").read_text().startswith("earlier\nPASS")
