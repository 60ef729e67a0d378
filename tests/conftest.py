import json
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from tests import parts
from tests.lab.fixtures import lab, lab_of  # noqa: F401
from tests.project import Project
from tests.standin.build import build
from tests.standin.node import UNSHARE, Node


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    if not shutil.which("cc"):
        parts.lacking("needs a C compiler")
    folder = tmp_path_factory.mktemp("standin")
    build(folder, parts.nvidia_wheels())
    return folder


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder


@pytest.fixture(scope="session")
def namespaces():
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "unshare", "--map-user=1000", "true"]).returncode:
        parts.lacking("needs unprivileged user namespaces and util-linux 2.35 or later")


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Without the test's name, which would make the made-up node's TMPDIR too long for a socket."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture
def node(namespaces, tmp_path, libraries, bare_python):
    """A healthy node with one GPU, and a Python without frameworks."""
    return Node(tmp_path, libraries, bare_python)


@pytest.fixture
def environment(tmp_path):
    """An empty virtual environment for a test to put packages into."""
    venv.create(tmp_path / "env", symlinks=True)
    return tmp_path / "env"


@pytest.fixture
def gpu_torch(node):
    """Checks the node with a real CPU torch that passes for a GPU build."""

    def check(*arguments, env=None, before=(), **settings):
        hook = Path(__file__).parent / "standin/pretend_gpu_torch"
        variables = {"PYTHONPATH": hook, "PRETEND_TORCH": json.dumps(settings), **(env or {})}
        return node.check("--python", parts.cpu_torch(), *arguments, env=variables, before=before)

    return check


@pytest.fixture
def project(node, environment):
    """An empty project, with its own empty environment first on PATH."""
    return Project(node, environment)
