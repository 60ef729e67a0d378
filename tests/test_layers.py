import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_run_one_way():
    linter = Path(sysconfig.get_path("scripts")) / "lint-imports"
    done = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_probes_know_nothing_of_gpucheck():
    lines = [line for file in ROOT.glob("probes/**/*.py") for line in file.read_text().splitlines()]
    assert [line for line in lines if line.lstrip().startswith(("from gpucheck", "import gpucheck", "from ..."))] == []
