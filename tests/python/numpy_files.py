"""Files as NumPy writes them. Run with a folder, it fills that as a corpus for libFuzzer."""

import sys
from pathlib import Path

import numpy as np

EYE = np.eye(2, dtype=int)
SAMPLE = {"latents": EYE, "feats": np.array([[1, 1], [2, 0]]), "Wq": EYE, "Wk": EYE, "Wv": EYE, "Wo": EYE}
TYPES = ["<f8", "<f4", "<f2", ">f8", ">f4", ">f2", "<i8", ">i4", "<i2", "i1", "u1", "<u8"]

if __name__ == "__main__":
    for i, dtype in enumerate(TYPES):
        arrays = {name: matrix.astype(dtype, order="CF"[i % 2]) for name, matrix in SAMPLE.items()}
        np.save(Path(sys.argv[1], f"{i}.npy"), arrays["feats"])
        (np.savez_compressed if i % 3 else np.savez)(Path(sys.argv[1], f"{i}.npz"), num_heads=1, **arrays)
