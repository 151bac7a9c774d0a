import json

import pytest

from cases import GOLDENS, NAMES, SAMPLE_ANSWER, golden, write

SAMPLE = {name: golden("sample")[name] for name in NAMES}
TEXT = json.dumps(SAMPLE)


def changed(**fields):
    return json.dumps({key: value for key, value in {**SAMPLE, **fields}.items() if value != "absent"})


@pytest.mark.parametrize("engine", [[], ["--engine", "reference"], ["--engine", "fast"]])
def test_sample(oracle, engine):
    result = oracle("forward", GOLDENS / "sample.json", *engine)
    assert (result.stdout, result.stderr) == (SAMPLE_ANSWER, "")


def test_every_golden_prints_as_python_would(oracle):
    for path in GOLDENS.glob("*.json"):
        assert oracle("forward", "-", input=path.read_text()).stdout == f"{golden(path.stem)['expected']}\n"


ORDINARY = {
    "bom": b"\xef\xbb\xbf" + TEXT.encode(),
    "crlf": json.dumps(SAMPLE, indent=2).replace("\n", "\r\n") + "\r\n",
    "integers": TEXT.replace(".0", ""),
    "float heads": changed(num_heads=1.0),
    "upper case": TEXT.upper(),
    "extra keys": changed(note={"a": [1, None]}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_variations(oracle, name):
    assert oracle("forward", write("case.json", ORDINARY[name])).stdout == SAMPLE_ANSWER


BAD = {
    "feats[1]: row has 1 entries, but row 0 has 2": changed(feats=[[1, 1], [2]]),
    "feats: rows have 3 entries": changed(feats=[[1, 1, 1]]),
    "Wk: shape is (1, 2), expected (2, 2)": changed(Wk=[[1, 0]]),
    "latents: is empty": changed(latents=[]),
    "num_heads: 0 is not": changed(num_heads=0),
    "num_heads: 1.5 is not": changed(num_heads=1.5),
    "num_heads: -1 is not": changed(num_heads=-1),
    "num_heads: 3 does not divide": changed(num_heads=3),
    "num_heads: expected a whole number, found true": changed(num_heads=True),
    "num_heads: is missing": changed(num_heads="absent"),
    "Wo: is missing": changed(Wo="absent"),
    "Wq[0][1]: NaN is not a finite number (line 1": changed(Wq=[[1, float("nan")], [0, 1]]),
    "Wq[1][0]: -Infinity is not a finite": changed(Wq=[[1, 0], [-float("inf"), 1]]),
    "feats[1][0]: 2e999 is not a finite": TEXT.replace("2.0", "2e999"),
    "Wv[0][0]: expected a number, found null": changed(Wv=[[None, 0], [0, 1]]),
    'Wv[1][1]: expected a number, found "1"': changed(Wv=[[1, 0], [0, "1"]]),
    "latents[0]: expected a row": changed(latents=[1, 0]),
    "Wq: is given twice": TEXT[:-1] + ', "wq": [[1]]}',
    "num_heads: is given twice": TEXT[:-1] + ', "NUM_HEADS": 1}',
    "is empty": " \n",
    "cut short": TEXT[:40],
    "one JSON object": "[" * 200_000,
    "latents[0][0][0]: expected a number, found a list": '{"latents": ' + "[" * 200_000,
    "note: nested more than 64": '{"note": ' + "[" * 200_000,
    "UTF-16": TEXT.encode("utf-16"),
    "is NUL": TEXT + "\0junk",
    "line 2, column 1": TEXT + "\n" + TEXT,
    "not valid JSON": b'{"\xff": 1}',
    "latents: more rows than the limit of 8192": changed(latents=[[1, 0]] * 8193),
    "feats: more rows than the limit of 1048576": changed(feats=[[1]] * 1_048_577),
    "Wq: more columns than the limit of 16384": changed(Wq=[[0] * 16_385]),
    "output[0][0] is 1e11 or more": changed(Wo=[[1e12, 0], [0, 1]]),
    "saved as (out, in)": changed(Wq=[[1, 0]] * 4),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_file_field_and_position(oracle, message):
    result = oracle("forward", write("case.json", BAD[message]), code=2)
    assert result.stdout == ""
    assert "case.json: " in result.stderr and message in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "",
        "frobnicate",
        "forward",
        "forward missing.json",
        "forward .",
        "golden",
        "check",
        "check missing.py",
        "check -- no-such-program",
        "fuzz --cases 0",
        "fuzz --seed -1",
        "check --dtype int8 -- cat",
        "check --timeout 0 -- cat",
        "check --cases 0 -- cat",
        "check --n-latents 0 -- cat",
        "check --heads 9-2 -- cat",
        "check --heads 999 --head-width 999 -- cat",
        "generate out --preset gpt",
    ],
)
def test_bad_usage(oracle, words):
    result = oracle(*words.split(), code=2)
    assert result.stdout == "" and "error" in result.stderr


def test_help_and_version(oracle):
    assert all(
        word in oracle("--help").stdout for word in ("forward", "check", "generate", "compare", "golden")
    )
    assert oracle("--version").stdout.startswith("resampler-oracle 0.")


def test_fuzz(oracle):
    assert oracle("fuzz", "--cases", 20, "--seed", 5).stdout.startswith("PASS: 20 cases (seed 5)")
