import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(os.environ["RESAMPLER_BUILD"]) / "resampler-oracle"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def program():
    return PROGRAM


@pytest.fixture
def oracle():
    """Runs the command and checks its exit code."""

    def run(*arguments, code=0, **options):
        command = [PROGRAM, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run
