import json
import re

import jsonschema
import pytest

from gpucheck.node.policy_files import load_policy
from scripts.generate_docs import DOCS, pages
from tests.standin.node import GPUCHECK


@pytest.mark.parametrize("name", ["checks.md", "policy.md", "report.schema.json"])
def test_generated_pages_are_current(name):
    assert (DOCS / name).read_text() == pages()[name], "run scripts/generate_docs.py"


def test_the_policy_example_loads(tmp_path):
    (tmp_path / "policy").write_text(re.search(r"```toml\n(.*?)```", (DOCS / "policy.md").read_text(), re.DOTALL)[1])
    policy = load_policy(str(tmp_path / "policy"), with_users=False)
    assert (policy.gpu.expected, policy.advice["cublas.library"].commands) == (8, ["module load cuda/12.4"])


def test_links_lead_somewhere():
    for page in (*DOCS.glob("*.md"), DOCS.parent / "README.md"):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_each_kind_of_report_fits_the_schema_and_a_wrong_one_does_not(node):
    script = f"""
        {GPUCHECK} --only cuda --json >a.json
        sed 's/"host": "gpu07"/"host": "gpu08"/' a.json >b.json
        {GPUCHECK} show --json a.json b.json >cluster.json
        echo 'RuntimeError: CUDA error: out of memory' | {GPUCHECK} explain --json - >log.json
    """
    node.equip(2, "gpu1.cuLaunchKernel=wrong").execute("sh", "-c", script)
    validator = jsonschema.Draft202012Validator(json.loads((DOCS / "report.schema.json").read_text()))
    for name, kind in (("a", "node"), ("cluster", "cluster"), ("log", "log")):
        report = json.loads((node.folder / f"work/{name}.json").read_text())
        validator.validate(report)
        assert (report["kind"], validator.is_valid(report | {"verdict": "fine"})) == (kind, False)
