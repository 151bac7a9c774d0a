"""Imitations of what accelerators do to the arithmetic, in NumPy.

`HARDWARE[name](mode)` is a fresh callable. It is correct under `compute`, in each of its `modes`.
"""

import re

import ml_dtypes
import numpy as np

from wrong import Correct, Online, through

HARDWARE = {}


def listed(cls):
    HARDWARE[re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()] = cls
    return cls


class Hardware(Correct):
    modes = ("float32",)
    compute = None


def cut_to_tf32(x, nudge=0):
    return ((np.ascontiguousarray(x).view(np.int32) + nudge) & -(2**13)).view(np.float32)


@listed
class Tf32Rounded(Hardware):
    compute = "tf32"

    def dot(self, a, b):
        return cut_to_tf32(a, 2**12) @ cut_to_tf32(b, 2**12)


@listed
class Tf32Truncated(Hardware):
    """The tensor core is handed float32 operands, and ignores their last 13 bits."""

    compute = "tf32"

    def dot(self, a, b):
        return cut_to_tf32(a) @ cut_to_tf32(b)


@listed
class AutocastBfloat(Hardware):
    compute, narrow = "bfloat16", ml_dtypes.bfloat16

    def dot(self, a, b):
        return through(through(a, self.narrow) @ through(b, self.narrow), self.narrow)


@listed
class AutocastHalf(AutocastBfloat):
    compute, narrow = "float16", np.float16


@listed
class TruncatesFromTheResidual(Hardware):
    """Every addition truncates, in groups in long sums, and the last sum starts from the latents."""

    def dot(self, a, b, start=0.0):
        total = np.zeros((*a.shape[:-1], b.shape[-1])) + start
        step = 1 if total.size * a.shape[-1] < 10**7 else 4 if total.size * a.shape[-1] < 10**8 else 64
        a, b = a.astype(np.float64), b.astype(np.float64)
        for at in range(0, a.shape[-1], step):
            total += a[..., at : at + step] @ b[..., at : at + step, :]
            total.view(np.int64)[...] &= -(2**29)
        return total.astype(np.float32)

    def output(self, merged, Wo, latents):
        return self.dot(merged, Wo, latents)


@listed
class FourPartsAddedInTheType(Hardware):
    """Tensor parallelism: each quarter of the last product is stored, and added to the stored sum."""

    modes = ("float32", "float16", "bfloat16")

    def output(self, merged, Wo, latents):
        for part in np.array_split(np.arange(len(Wo)), 4):
            latents = self.store(latents + self.project(merged[:, part], Wo[part]))
        return latents


def flushed(x):
    return np.where(np.abs(x) < 2.0**-14, 0, x).astype(x.dtype)


class FlushesResults(Correct):
    """Wrong: float16's subnormals are stored as zero."""

    def store(self, x):
        return flushed(super().store(x))


class FlushesOperands(Correct):
    """Wrong: they are read as zero."""

    def dot(self, a, b):
        return flushed(a) @ flushed(b)


class FlushesInTiles(FlushesResults, Online):
    pass
