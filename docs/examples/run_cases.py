"""Runs the cases that `generate --format safetensors` wrote, and saves outputs for `compare`.

Under `--block`, the options are further tensors, and further metadata for those that are not arrays.

python run_cases.py CASES OUTPUTS
"""

import sys
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save_file
from solution_numpy import block

cases, outputs = map(Path, sys.argv[1:])
outputs.mkdir(exist_ok=True)
for path in cases.glob("*.safetensors"):
    with safe_open(path, "numpy") as file:
        latents, feats, Wq, Wk, Wv, Wo = map(file.get_tensor, ("latents", "feats", "Wq", "Wk", "Wv", "Wo"))
        num_heads = int(file.metadata()["num_heads"])
    save_file({"output": block(latents, feats, Wq, Wk, Wv, Wo, num_heads)}, outputs / path.name)
