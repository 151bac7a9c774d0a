"""Runs the cases that `generate --format safetensors` wrote, and saves outputs for `compare`.

python run_cases.py CASES OUTPUTS
"""

import json
import sys
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from solution_options import block

cases, outputs = map(Path, sys.argv[1:])
outputs.mkdir(exist_ok=True)
for path in cases.glob("*.safetensors"):
    # What is not an array, such as num_heads and eps, is text in the metadata.
    with safe_open(path, "numpy") as file:
        settings = {key: text if key == "norm" else json.loads(text) for key, text in file.metadata().items()}
    save_file({"output": block(**load_file(path), **settings).copy("C")}, outputs / path.name)
