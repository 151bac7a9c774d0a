"""The block as an ONNX graph in ONNX Runtime: check(make_forward(dtype), dtype, arrays=True)."""

from collections.abc import Callable

import numpy as np
import onnx.parser
import onnxruntime
from numpy.typing import NDArray

GRAPH = """
<ir_version: 9, opset_import: ["": 20]>
block (T[m, d] latents, T[n, d] feats, T[d, i] Wq, T[d, i] Wk, T[d, i] Wv, T[i, d] Wo,
       int64[3] split, T scale) => (T[m, d] output) <int64[2] join = {0, -1}> {
  context = Concat <axis = 0> (feats, latents)
  Q = MatMul(latents, Wq)   q3 = Reshape(Q, split)   q = Transpose <perm = [1, 0, 2]> (q3)
  K = MatMul(context, Wk)   k3 = Reshape(K, split)   k = Transpose <perm = [1, 2, 0]> (k3)
  V = MatMul(context, Wv)   v3 = Reshape(V, split)   v = Transpose <perm = [1, 0, 2]> (v3)
  raw = MatMul(q, k)
  scores = Mul(raw, scale)
  weights = Softmax <axis = -1> (scores)
  heads = MatMul(weights, v)
  rows = Transpose <perm = [1, 0, 2]> (heads)
  joined = Reshape(rows, join)
  attention = MatMul(joined, Wo)
  output = Add(attention, latents)
}
"""


def make_forward(dtype: str) -> Callable[..., object]:
    element = {"float64": "double", "float32": "float"}.get(dtype, dtype)
    model = onnx.parser.parse_model(GRAPH.replace("T[", f"{element}[").replace("T scale", f"{element} scale"))
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def forward(*arguments: NDArray[np.generic]) -> object:
        inputs = dict(zip(("latents", "feats", "Wq", "Wk", "Wv", "Wo"), arguments, strict=False))
        width = len(inputs["Wo"]) // int(arguments[6])
        return session.run(
            None, {**inputs, "split": np.array([0, -1, width]), "scale": np.array(width**-0.5, dtype)}
        )[0]

    return forward
