"""Goldens as a gate, and the files that a run leaves behind."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cases import EXAMPLES, GOLDENS, golden, solution, write
from resampler_oracle import check, resampler_forward

SOLUTION = EXAMPLES / "solution.py"
SMALL = ("--cases", 12, "--n-latents", "1-3", "--n-feats", "1-5", "--heads", "2", "--head-width", "2-4")


def cases_in(file):
    return list(ElementTree.parse(file).iter("testcase"))


def test_generate_add_and_check(oracle):
    oracle("generate", "cases/inner", *SMALL, "--format", "safetensors")
    for _ in range(2):  # The second time changes nothing, and does not take the goldens for cases.
        oracle("golden", "add", "cases", "cases/g", "--why", "Generated.")
    assert len(list(Path("cases/g").rglob("*.json"))) == len(list(Path("cases/g/inner").iterdir())) == 12
    oracle("golden", "verify", "cases/g")
    assert ": 12 cases" in oracle("check", SOLUTION, "--golden", "cases/g").stdout
    assert check(resampler_forward, golden="cases/g").cases == 12

    wrong = solution("sqrt(width)", "sqrt(len(Wq))")
    report = json.loads(oracle("check", wrong, "--golden", "cases/g", "--json", "-", code=1).stdout)
    assert report["mistakes"] == ["scale"] and report["failures"][0]["case"].startswith("cases/g/inner/")
    assert subprocess.run(report["replay"], shell=True, capture_output=True).returncode == 1
    solution()
    assert subprocess.run(report["replay"], shell=True, capture_output=True).returncode == 0


def test_right_code_passes_the_projects_goldens_and_limits_choose_among_them(oracle):
    for path in GOLDENS.iterdir():
        if golden(path.stem)["format"] == 1:
            write(f"g/{path.name}", path.read_text())

    def count(*words):
        return json.loads(oracle("check", SOLUTION, "--golden", "g", "--json", "-", *words).stdout)["cases"]

    assert 0 < count("--heads", 2) < count() > 40


def test_a_gate_refuses_what_would_prove_nothing(oracle):
    Path("g").mkdir()
    assert "holds no cases" in oracle("check", SOLUTION, "--golden", "g", code=2).stderr
    write("g/a.json", golden("sample"))
    oracle("check", SOLUTION, "--golden", "g", "--heads", 5, code=2)
    oracle("check", SOLUTION, "--golden", "g", "--cases", 5, code=2)
    write("g/b.json", golden("sample") | {"expected": [[2.3395, 0.3302], [0.8302, 1.6699]]})
    assert "g/b.json: expected[1][1]" in oracle("check", SOLUTION, "--golden", "g", code=2).stderr


def test_verify_writes_a_test_for_each_file(oracle):
    write("g/right.json", golden("sample"))
    write("g/<&\x1b>/wrong.json", golden("sample") | {"ties": [[0, 0]]})
    oracle("golden", "verify", "g", "--junit", "report.xml", code=1)
    wrong, right = cases_in("report.xml")
    assert (wrong.get("name"), right.get("name")) == ("<&\\x1b>/wrong.json", "right.json")
    assert "ties: stored" in wrong.find("failure").get("message") and len(right) == 0
    assert float(right.get("time")) > 0
    assert len(ElementTree.fromstring(oracle("golden", "verify", "g", "--junit", "-", code=1).stdout)[0]) == 3


def test_junit_names_tell_dtypes_apart(oracle):
    names = []
    for words in (
        [],
        ["--dtype", "float64"],
        ["--dtype", "float32"],
        ["--dtype", "float32", "--compute", "tf32"],
        ["--dtype", "float16"],
    ):
        oracle("check", SOLUTION, *SMALL, *words, "--rounded", "--junit", "report.xml")
        names += [test.get("name") for test in cases_in("report.xml") if float(test.get("time")) > 0]
    assert len(set(names)) == len(names) == 60


def test_regenerate_leaves_a_read_only_file_alone(oracle):
    wrong = json.dumps(golden("sample") | {"ties": [[0, 0]]})
    write("g/a.json", wrong).chmod(0o444)
    write("g/b.json", wrong)
    output = oracle("golden", "regenerate", "g", code=2).stdout
    assert "g/a.json: left alone: it is read-only" in output and "1 of 2 golden files changed" in output
    assert Path("g/a.json").read_text() == wrong != Path("g/b.json").read_text()


@pytest.mark.parametrize("option", ["--json", "--junit"])
def test_no_report_replaces_an_input(oracle, option):
    oracle("generate", "cases", *SMALL, "--format", "safetensors")
    case, output = min(Path("cases").iterdir()), write("outputs/other.npy", b"mine")
    stored = write("g/sample.json", golden("sample"))
    os.link(case, "link")
    before = [path.read_bytes() for path in (case, output, stored)]
    runs = [(["compare", "cases", "outputs"], target) for target in (case, output, "link")]
    runs += [(["check", SOLUTION, "--golden", "g"], stored), (["check", SOLUTION, "--case", case], case)]
    runs += [(["compare", "-", output], stored)] + [(["golden", "verify", "g"], stored)] * (
        option == "--junit"
    )
    for words, target in runs:
        with stored.open() as stdin:
            assert "would overwrite" in oracle(*words, option, target, code=2, stdin=stdin).stderr
    assert before == [path.read_bytes() for path in (case, output, stored)]
    oracle("check", SOLUTION, option, write("helper.py", "x = 1"), code=2)
    oracle("check", SOLUTION, "--json", "both", "--junit", "both", code=2)


@pytest.mark.parametrize("mistake", [["missing.py"], [SOLUTION, "--dtype", "int8"], [SOLUTION, "--nonsense"]])
def test_no_old_pass_outlives_an_error(oracle, mistake):
    oracle("check", SOLUTION, *SMALL, "--json", "r.json", "--junit", "r.xml")
    oracle("check", *mistake, "--json", "r.json", "--junit=r.xml", code=2)
    assert not Path("r.json").exists() and not Path("r.xml").exists()
    oracle("check", *mistake, "--json", write("notes.json", "{}"), code=2)
    assert Path("notes.json").read_text() == "{}"


def test_a_report_among_the_goldens_is_not_taken_for_one(oracle):
    write("g/a.json", golden("sample"))
    oracle("check", SOLUTION, "--golden", "g", "--json", "g/report.json")
    assert "1 golden files" in oracle("golden", "verify", "g").stdout


def test_two_runs_never_share_a_folder(oracle):
    oracle("generate", "cases", *SMALL)
    assert "not from this run" in oracle("generate", "cases", *SMALL, "--seed", 2, code=2).stderr
    shutil.rmtree("cases")
    Path("cases").mkdir()
    fcntl.flock(running := os.open("cases", os.O_RDONLY), fcntl.LOCK_EX)
    assert "another run" in oracle("generate", "cases", *SMALL, code=2).stderr and not os.listdir("cases")
    os.close(running)
