"""The folder in which bad nodes are remembered."""

import json
import os

import pytest

from tests.standin.node import GPUCHECK

CHECK = "gpucheck --only gpu.ecc"


def test_a_bad_node_is_excluded_and_shown_until_it_passes(lab):
    history = lab.write("history/.keep", "").parent
    env = {"GPUCHECK_CONFIG": lab.write("p.toml", f'history = "{history}"')}
    lab.write("job.sh", "#!/bin/bash\n#SBATCH --gres=gpu:1\n#SBATCH --exclude=gpu04\nhostname\n")
    lab.equip("gpu02", "gpu3.uncorrected=1")
    assert lab.srun("-w gpu02 --gres=gpu:4", CHECK).returncode == 1
    assert list(history.glob("*.json")) == []
    assert lab.srun("-w gpu02 --gres=gpu:4", CHECK, env=env).returncode == 1
    assert lab.srun("-w gpu02 --gres=gpu:1", CHECK, env=env).returncode == 0  # on another of its GPUs
    lab.write("there.sh", "#!/bin/bash\n#SBATCH -w gpu02\nhostname\n")
    assert "--exclude" not in lab.ask("gpucheck script there.sh", env=env)
    assert "#SBATCH --exclude=gpu04,gpu02" in lab.ask("gpucheck script job.sh", env=env)
    shown = lab.ask("gpucheck show", env=env)
    assert [word for word in ("gpu02", "gpu.ecc", "from alice") if word not in shown] == []
    lab.equip("gpu02")
    lab.srun("-w gpu02 --gres=gpu:4", CHECK, env=env)
    assert "--exclude" not in lab.ask("gpucheck script job.sh", env=env)


@pytest.fixture
def history(project):
    folder = project.node.folder / "history"
    folder.mkdir()
    project.node.env["GPUCHECK_CONFIG"] = str(project.write({"p.toml": f'history = "{folder}"'}).folder / "p.toml")
    return folder


def entry(node, summary="Bad."):
    return json.dumps({"node": node, "checks": ["gpu.ecc"], "summary": summary})


def test_others_files_are_untrusted(project, history):
    files = {"a": entry("gpu01", "\x1b[2JBad."), "b": entry("$(reboot)"), "c": "[" * 9999, "d": entry("gpu02") * 999}
    for name, text in {**files, "old": entry("gpu03"), "future": entry("gpu04")}.items():
        (history / f"{name}.json").write_text(text)
    os.utime(history / "old.json", (1, 1))
    os.utime(history / "future.json", (2**32, 2**32))
    os.mkfifo(history / "pipe.json")
    (history / "link.json").symlink_to(project.write({"own.json": entry("gpu05")}).folder / "own.json")
    assert project.batch("hostname").one("script.history")["commands"] == ["#SBATCH --exclude=gpu01"]
    shown = project.shell(f"{GPUCHECK} show").stdout
    assert shown.startswith("1 node failed")
    assert "\x1b" not in shown


def test_a_users_own_failure_is_not_remembered_and_a_missing_folder_stops_no_job(project, history):
    assert project.run("python absent.py").status != 0
    assert list(history.iterdir()) == []
    history.rmdir()
    run = project.run("echo ran", "--only", "gpu.ecc")
    assert (run.status, run.stdout) == (0, "ran\n")
