"""Each way to install, used from outside the checkout. The git install takes the last commit."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples"


@pytest.fixture
def run(tmp_path):
    clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    clean |= {"CMAKE_GENERATOR": "Ninja"}

    def run_in_tmp(*command, code=0):
        result = subprocess.run(
            list(map(str, command)), cwd=tmp_path, env=clean, capture_output=True, text=True
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run_in_tmp


def assert_python_install_works(run, requirement):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", requirement)
    assert run("env/bin/resampler-oracle", "check", EXAMPLES / "solution_numpy.py").startswith("PASS")
    run("env/bin/python", "-c", "import resampler_oracle as o; assert o.check(o.resampler_forward, cases=30)")


def test_the_wheel(run, tmp_path):
    run(ROOT / "dev", "wheel")
    (wheel,) = ROOT.glob("build/wheel/*manylinux*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "resampler_oracle/py.typed" in names
    assert {"LICENSE", "fmt.txt", "Highway.txt", "minizip.txt"} <= {Path(name).name for name in names}
    assert_python_install_works(run, wheel)
    (package,) = tmp_path.glob("env/lib/*/site-packages/resampler_oracle")
    for binary in (package / "resampler-oracle", *package.glob("_core*.so")):
        ours = [
            line for line in run("ldd", binary).splitlines() if re.search("libhwy|libfmt|libminizip", line)
        ]
        assert len(ours) == 3 and all(str(package) in line for line in ours)


def test_pip_from_git(run):
    assert_python_install_works(run, f"git+file://{ROOT}")


def test_a_build_without_the_libraries_says_what_to_install(run):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "rapidcheck", "GTest")]
    output = run("cmake", "-S", ROOT, "-B", "build", "-DBUILD_TESTING=OFF", *hidden, code=1)
    assert "apt-get install libhwy-dev librapidcheck-dev\n" in output


def build_and_test(run, source, *options):
    run("cmake", "-S", source, "-B", "build", *options)
    run("cmake", "--build", "build")
    assert "100% tests passed out of 2" in run("ctest", "--test-dir", "build")


def test_find_package_from_a_moved_prefix(run, tmp_path):
    run("cmake", "--install", os.environ["RESAMPLER_BUILD"], "--prefix", tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "moved")
    build_and_test(run, EXAMPLES / "cpp", f"-DCMAKE_PREFIX_PATH={tmp_path / 'moved'}")


def test_add_subdirectory(run, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    lists = tmp_path / "examples/cpp/CMakeLists.txt"
    lists.write_text(
        lists.read_text().replace("if(NOT TARGET", f'add_subdirectory("{ROOT}" oracle)\nif(NOT TARGET')
    )
    build_and_test(run, lists.parent)
