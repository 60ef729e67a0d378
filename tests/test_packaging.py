"""Installed copies work outside the checkout. These tests need the package index."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import parts
from tests.standin.node import Run

CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for folder in ("gpucheck", "probes"):
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def as_wheel(source):
    run(sys.executable, "-m", "build", source)  # by way of the source distribution
    (wheel,) = (source / "dist").glob("gpucheck_preflight-*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"gpucheck"}
    assert {
        str(file.relative_to(CHECKOUT)) for file in CHECKOUT.glob("gpucheck/**/*.*") if file.suffix != ".pyc"
    } <= names
    return wheel


def as_git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        run("git", *arguments, cwd=source)
    return f"git+file://{source}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_installed_copy_checks_a_node(node, source, environment, package):
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", package(source))
    shutil.rmtree(source)
    checked = Run(node.execute(environment / "bin/gpucheck", "--json", "--skip", "cpu"))
    assert (checked.report["verdict"], checked.statuses("cublas.product")) == ("pass", ["pass"])


@pytest.mark.parametrize("helper", ["uv", "micromamba", None])
def test_the_readmes_command_where_the_only_python_is_old(source, tmp_path, helper):
    shutil.copytree(CHECKOUT / "scripts", source / "scripts")
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("bash", "sh", "dirname", "readlink", "cat", "cksum", "rm", "uname", "ls"):
        (folder / name).symlink_to(shutil.which(name))
    (folder / "python3").symlink_to(parts.part("python36") / "bin/python")
    if helper:  # this machine's own comes first, as that one can reach its mirrors
        (folder / helper).symlink_to(shutil.which(helper) or parts.part("installers") / "bin" / helper)
    # uv would download a Python, so it is shown one that is not on PATH.
    variables = {**os.environ, "PATH": str(folder), "UV_PYTHON_SEARCH_PATH": str(Path(sys.base_prefix, "bin"))}
    variables = {name: value for name, value in variables.items() if name not in ("PYTHON", "MAMBA_EXE", "VIRTUAL_ENV")}
    done = subprocess.run([source / "scripts/gpucheck", "--version"], env=variables, capture_output=True, text=True)
    if helper:
        assert done.stdout.startswith("gpucheck 0."), done.stderr
    else:
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert "uv or micromamba" in done.stderr
