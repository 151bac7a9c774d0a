import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cases import EXAMPLES, golden, solution, wrapped_solution, write

QUICK = (
    "--python",
    sys.executable,
    "--cases",
    60,
    "--n-feats",
    "1-40",
    "--n-latents",
    "1-9",
    "--head-width",
    "1-8",
)
WRONG_SCALE = ("math.sqrt(width)", "math.sqrt(len(Wq))")


def report_of(oracle, *words, code=1):
    output = oracle("check", *QUICK, "--json", "report.json", *words, code=code).stdout
    return {**json.loads(Path("report.json").read_text()), "text": output}


@pytest.mark.parametrize("example", ["solution.py", "solution_numpy.py"])
def test_the_examples_also_take_no_feats_and_other_widths(oracle, example):
    oracle(
        "check",
        EXAMPLES / example,
        "--python",
        sys.executable,
        "--cases",
        60,
        "--n-feats",
        "0-3",
        "--width",
        "1-7",
    )


def test_a_pass_in_json(oracle):
    report = report_of(oracle, solution(), "--seed", 7, code=0)
    assert [report[key] for key in ("verdict", "seed", "mistakes", "counterexample")] == ["pass", 7, [], None]
    assert not Path("counterexamples").exists()


def test_a_failure_is_named_shrunk_saved_and_replayed(oracle):
    path = solution(*WRONG_SCALE).rename("it's <my> & $file.py")
    report = report_of(oracle, path, "--junit", "junit.xml")
    assert report["mistakes"] == ["scale"] and "sqrt(d) = 1.414" in report["text"]
    case = json.loads(Path(report["counterexample"]).read_text())
    assert len(case["latents"]) + len(case["feats"]) <= 4 and len(case["Wq"]) == 2
    assert subprocess.run(report["replay"], shell=True, capture_output=True).returncode == 1
    oracle("check", solution(), "--case", report["counterexample"])
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert suite.get("name") == path.name
    assert len(suite.findall("testcase/failure")) == int(suite.get("failures")) == report["failed"] > 0


def test_the_same_seed_gives_the_same_report(oracle):
    path = solution(*WRONG_SCALE)
    assert report_of(oracle, path) == report_of(oracle, path) != report_of(oracle, path, "--seed", 2)


def test_right_but_unrounded(oracle):
    path = solution("round(x + residual, 4)", "x + residual")
    report = report_of(oracle, path)
    assert report["mistakes"] == ["not-rounded"] and "--dtype float64" in report["text"]
    report_of(oracle, path, "--dtype", "float64", code=0)
    assert "add --rounded" in report_of(oracle, solution(), "--dtype", "float64")["text"]


def test_right_in_float32(oracle):
    text = (EXAMPLES / "solution_numpy.py").read_text()
    text += (
        "\nright = resampler_forward\nresampler_forward = lambda *a: right(*map(np.float32, a[:6]), a[6])\n"
    )
    path = write("single.py", text)
    assert "--dtype float32 --rounded" in report_of(oracle, path)["text"]
    report_of(oracle, path, "--dtype", "float32", "--rounded", code=0)


def test_exp_without_the_maximum_shows_its_traceback(oracle):
    report = report_of(oracle, solution("score - top", "score"))
    assert report["mistakes"] == ["softmax-range"] and "in softmax" in report["text"]


def test_state_between_calls(oracle):
    body = "return right(*a[:2], *right.__dict__.setdefault(len(a[2]), a[2:6]), a[6])"
    report = report_of(oracle, wrapped_solution(body))
    assert report["mistakes"] == ["state-between-calls"] and "earlier calls" in report["text"]


def test_changed_arguments_are_reported(oracle):
    report = report_of(oracle, solution("context = feats + latents", "feats += latents; context = feats"))
    assert (
        report["mistakes"] == ["arguments-changed"] and "feats" in report["explanations"]["arguments-changed"]
    )


def test_prints_sibling_imports_and_main_guards_are_harmless(oracle):
    Path("lib").mkdir()
    solution().rename("lib/helper.py")
    write("json.py", "raise RuntimeError('shadowed')")
    text = """import os, helper
print("loading")
def resampler_forward(*a):
    print("x" * 70000); os.write(1, b"raw\\n")
    return tuple(helper.resampler_forward(*a))
if __name__ == "__main__":
    raise SystemExit(5)
"""
    report_of(oracle, write("lib/main.py", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()), code=0)


def test_a_file_without_the_function_is_bad_usage(oracle):
    assert "does not define" in oracle("check", write("empty.py", ""), code=2).stderr


def test_a_report_never_overwrites_an_input(oracle):
    before = solution().read_text()
    oracle("check", "solution.py", "--json", "./solution.py", code=2)
    assert Path("solution.py").read_text() == before


def test_a_case_outside_the_limits_is_an_error(oracle):
    assert (
        "no case"
        in oracle(
            "check", solution(), "--case", write("c.json", golden("sample")), "--head-width", 64, code=2
        ).stderr
    )


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_only_on_a_terminal(program, no_color, coloured):
    ours, theirs = pty.openpty()
    subprocess.run(
        [program, "check", solution(), "--cases", "1"],
        stdout=theirs,
        env={**os.environ, "NO_COLOR": no_color},
    )
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ("np.asfortranarray(x).astype('>f8')", "PASS"),
        ("x.astype(np.longdouble)", "PASS"),
        ("x * np.nan", "not finite"),
        ("np.stack([x, x])", "wrong shape"),
        ("x[:, :0]", "FAIL"),
    ],
)
def test_an_array_is_read_as_its_list_would_be(oracle, change, text):
    reports = []
    for last in ("", ".tolist()"):
        path = wrapped_solution(f"import numpy as np; x = np.array(right(*a)); return ({change}){last}")
        words = ("check", path, "--python", sys.executable, "--cases", 20)
        reports.append(oracle(*words, code=int(text != "PASS")).stdout)
    assert reports[0] == reports[1] and text in reports[0]
