"""Fails if a folder of fuzz/src includes a header from a later one."""

import re
import sys
from pathlib import Path

FUZZ = Path(__file__).parents[1] / "fuzz"
# In order, each with the public headers that are its own.
LAYERS = {
    "cases": ["shape_limits", "contract"],
    "subject": ["implementation"],
    "judge": ["judge"],
    "mistakes": [],
    "diagnose": ["coverage", "probing"],
    "report": ["report"],
    "run": ["check", "gtest"],
    "selftest": ["properties"],
}


def faults():
    rank = {f"resampler/{name}.hpp": i for i, names in enumerate(LAYERS.values()) for name in names}
    rank |= {
        str(path.relative_to(FUZZ / "src")): i
        for i, name in enumerate(LAYERS)
        for path in (FUZZ / "src" / name).rglob("*pp")
    }
    for root in (FUZZ / "include", FUZZ / "src"):
        for path in root.rglob("*pp"):
            own = rank.get(str(path.relative_to(root)))
            if own is None:
                yield f"{path}: belongs to no folder of LAYERS"
                continue
            for header in re.findall(r'#include ["<](.+?)[">]', path.read_text()):
                if rank.get(header, 0) > own or header.startswith(".."):
                    yield f"{path}: may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
