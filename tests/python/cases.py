"""Cases and solutions that several test files use."""

import json
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
GOLDENS = ROOT / "golden/cases"
EXAMPLES = ROOT / "docs/examples"
NAMES = ("latents", "feats", "Wq", "Wk", "Wv", "Wo", "num_heads")
SAMPLE_ANSWER = "[[2.3395, 0.3302], [0.8302, 1.6698]]\n"


def golden(name):
    return json.loads((GOLDENS / f"{name}.json").read_text())


def arguments(case):
    return [case[name] for name in NAMES]


def options(case):
    return {
        key: value for key, value in case.items() if key not in (*NAMES, "format", "why", "expected", "ties")
    }


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def random_tensors(latents, feats, d, inner=None):
    rng, inner = np.random.default_rng(0), inner or d
    shapes = [(latents, d), (feats, d), (d, inner), (d, inner), (d, inner), (inner, d)]
    scales = [1, 1, d**-0.5, d**-0.5, d**-0.5, inner**-0.5]
    return {
        name: rng.standard_normal(shape) * s for name, shape, s in zip(NAMES[:6], shapes, scales, strict=True)
    }


def solution(old="", new="", tail=""):
    """The pure-Python example with one change, saved as solution.py."""
    text = (EXAMPLES / "solution.py").read_text()
    assert old in text
    return write("solution.py", text.replace(old, new) + tail)


def wrapped_solution(body):
    """A solution whose body may call `right(*a)`."""
    return solution(
        tail=f"\nimport os, sys, time\nright = resampler_forward\ndef resampler_forward(*a):\n    {body}\n"
    )
