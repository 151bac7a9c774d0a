import json
import resource
import shutil
import signal
from pathlib import Path

import jsonschema
import pytest

from cases import GOLDENS, NAMES, ROOT, arguments, golden, options, write
from independent import answer_in_mpmath

ALL = sorted(path.stem for path in GOLDENS.glob("*.json"))


@pytest.mark.parametrize("name", ALL)
def test_an_independent_oracle_confirms(name):
    case = golden(name)
    jsonschema.validate(case, json.loads((ROOT / "golden/golden.schema.json").read_text()))
    assert answer_in_mpmath(*arguments(case), **options(case)) == (case["expected"], case["ties"])


def test_there_are_enough_and_each_has_its_own_reason():
    assert len({golden(name)["why"] for name in ALL}) == len(ALL) >= 40


@pytest.mark.parametrize("engine", ["reference", "proven"])
def test_verify_defaults_to_the_projects_folder(oracle, engine):
    assert (
        f"{len(ALL)} golden files verified" in oracle("golden", "verify", "--engine", engine, cwd=ROOT).stdout
    )


def snapshot(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def damaged():
    text = (GOLDENS / "sample.json").read_text()
    text = text.replace(
        '  "num_heads"', '  "mine": {"id": 123456789012345678901234567890, "x": [1.10]},\n  "num_heads"'
    )
    write("g/sample.json", text.replace("0.8302", "0.8303")).chmod(0o640)
    return text


def test_regenerate_rebuilds_every_file_byte_for_byte(oracle):
    shutil.copytree(GOLDENS, "g")
    assert oracle("golden", "regenerate", "g").stdout.startswith("0 of")
    for name in ALL:
        write(f"g/{name}.json", {**golden(name), "expected": [[7]], "ties": [[9, 9]]})
    oracle("golden", "regenerate", "g")
    assert snapshot("g") == snapshot(GOLDENS)


def test_verify_names_the_entry_and_never_writes(oracle, damaged):
    before = snapshot("g")
    assert (
        "g/sample.json: expected[1][0]: stored 0.8303, true 0.8302"
        in oracle("golden", "verify", "g", code=1).stdout
    )
    assert snapshot("g") == before


def test_verify_fails_a_wrong_tie_list_and_a_missing_answer(oracle):
    write("g/a.json", {**golden("tie-down"), "ties": []})
    write("g/deeper/b.json", {name: golden("sample")[name] for name in NAMES})
    output = oracle("golden", "verify", "g", code=1).stdout
    assert "a.json: ties: stored [], true [[0, 0]]" in output and "b.json: expected: is missing" in output


def test_regenerate_shows_changes_and_keeps_what_is_the_users(oracle, damaged):
    assert "stored 0.8303, true 0.8302" in oracle("golden", "regenerate", "g").stdout
    assert Path("g/sample.json").read_text() == damaged
    assert Path("g/sample.json").stat().st_mode & 0o777 == 0o640


def test_a_full_disk_loses_nothing(oracle, damaged):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    before = snapshot("g")
    assert "cannot write" in oracle("golden", "regenerate", "g", code=2, preexec_fn=limit_file_size).stderr
    assert snapshot("g") == before


def test_one_unreadable_file_stops_regenerate_before_any_write(oracle, damaged):
    write("g/z.json", {**golden("sample"), "format": 3})
    before = snapshot("g")
    assert "z.json: format: is 3" in oracle("golden", "regenerate", "g", code=2).stderr
    assert snapshot("g") == before


@pytest.mark.parametrize("action", ["verify", "regenerate"])
def test_an_empty_or_missing_folder_is_an_error(oracle, action):
    Path("empty").mkdir()
    oracle("golden", action, "empty", code=2)
    oracle("golden", action, "missing", code=2)


def test_add_stores_the_answer_and_replaces_nothing(oracle):
    oracle(
        "golden",
        "add",
        write("mine.json", {n: golden("two-heads")[n] for n in NAMES}),
        "g",
        "--why",
        "Because.",
    )
    assert json.loads(Path("g/mine.json").read_text()) == {**golden("two-heads"), "why": "Because."}
    assert (
        "already exists"
        in oracle("golden", "add", GOLDENS / "sample.json", "g", "--name", "mine", code=2).stderr
    )
