import pytest

from tests.bundle.tools import Tools


@pytest.fixture
def tools(node):
    """Outside commands of the made-up node. This machine's own stay out of it."""
    made = Tools(node.folder / "bin")
    for name in ("scontrol", "sacct", "nvidia-smi", "dmesg"):
        made.add(name, f"echo '{name}: not here' >&2; exit 1")
    node.env["PATH"] = f"{made.folder}:{node.env['PATH']}"
    return made
