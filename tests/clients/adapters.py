from pathlib import Path

ADAPTERS = Path(__file__).parents[2] / "docs/examples/clients"
DTYPES = ["float64", "float32", "float16", "bfloat16"]


def adapter(name, old="", new=""):
    """Its names, with one change to its source."""
    source = (ADAPTERS / f"{name}.py").read_text()
    assert old in source
    exec(source.replace(old, new), module := {})
    return module
