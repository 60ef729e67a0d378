"""What a release wrote or read must open whole in every later one, and what scripts rely on must stay."""

import json
import subprocess
from pathlib import Path

import pytest

from gpucheck.bundle import archive
from gpucheck.bundle.recorded import facts_of
from gpucheck.engine.selection import known_name
from gpucheck.node.policy_files import load_policy
from tests.report.holding import holds
from tests.standin.node import GPUCHECK

RELEASED = Path(__file__).parent / "fixtures/released"
REPORTS = ["node-1.json", "log-1.json", "cluster-1.json"]


def gpucheck(*words):
    done = subprocess.run([GPUCHECK, *map(str, words)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_loses_nothing(name):
    assert holds(json.loads(gpucheck("show", "--json", RELEASED / name)), json.loads((RELEASED / name).read_text()))
    assert "FAIL" in gpucheck("show", RELEASED / name)
    assert "no differences" in gpucheck("diff", RELEASED / name, RELEASED / name).lower()


def test_a_bundle_opens_with_its_ticket_report_and_facts():
    saved = archive.open_saved(str(RELEASED / "bundle-1.tar.gz"))
    assert set(saved.manifest.contents) <= set(saved.members)
    assert (saved.report.verdict, saved.diagnosis.verdict) == ("fail", "fail")
    assert facts_of(saved.report).nvml.driver_version.value == "535.161.08"
    assert "What I ask of you" in gpucheck("show", "-v", RELEASED / "bundle-1.tar.gz")


def test_a_policy_with_every_key_loads():
    assert load_policy(str(RELEASED / "policy-1.toml"), with_users=False).gpu.expected == 8


def test_every_check_id_is_still_known():
    ids = (RELEASED / "check-ids-1.txt").read_text().split()
    assert [known_name(name) for name in ids] == ids != []


def test_deep_nesting_is_refused(tmp_path):
    for depth in (100, 100_000):
        text = (
            (RELEASED / "node-1.json").read_text().replace('"facts": {', f'"facts": {{"a": {"[" * depth}{"]" * depth},')
        )
        (tmp_path / "deep.json").write_text(text)
        done = subprocess.run([GPUCHECK, "show", tmp_path / "deep.json"], capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n"), "deep.json is not a" in done.stderr) == (2, 1, True)
