"""What a watched job used, measured on real processes. tests/domains/watch has the thresholds."""

SLEEP = "import time\ntime.sleep({})"


def test_a_few_lines_on_a_job_that_used_its_gpus(node, watch):
    node.equip(2, "busy=90 used_mib=2048")
    run = watch("python t.py", program=SLEEP.format(2))
    assert run.problems == []
    assert "GPUs 0, 1 were busy 90% of the time, and held up to 2.0 GiB of 15.0 GiB." in run.stderr
    assert len(run.stderr.splitlines()) <= 8


def test_an_idle_gpu_is_reported_while_there_is_time_and_at_the_end(node, watch):
    node.equip(2, "gpu0.busy=90")
    run = watch("python t.py", "--gpus", "2", program=SLEEP.format(11), policy="[watch]\nidle_seconds = 2")
    assert "GPU 1 was not used so far." in run.stderr.partition("the job is still running")[0]
    assert run.text("watch.gpu_use").startswith("GPU 1 was never used.")


def test_a_starved_data_loader(project, watch):
    program = """
import time, torch
class Data:
    def __len__(self): return 130
    def __getitem__(self, at): return time.sleep(0.1) or at
for batch in torch.utils.data.DataLoader(Data()): time.sleep(0.005)
"""
    project.with_torch()
    run = watch("python t.py", "--skip", "watch.cpu", program=program)
    assert "of the time, at t.py:5. It loads in its own process." in run.text("watch.loader")
    assert run.statuses("watch.loader") == ["warn"]


def test_rising_memory_is_reported_while_there_is_time(node, watch):
    """The cgroup is made up, and the program keeps its figures up to date."""
    group = node.folder / "group"
    group.mkdir()
    (group / "memory.max").write_text(str(1000 << 20))
    program = f"""
import os, time
for used in range(700, 820):
    open("{group}/new", "w").write(f"anon {{used << 20}}\\nfile {{99 << 30}}\\nshmem 0\\n")
    os.replace("{group}/new", "{group}/memory.stat")
    time.sleep(0.1)
"""
    node.settings["as_root"] = f"mount --bind {group} $(findmnt -nt cgroup2 -o TARGET | head -1)"
    run = watch("python t.py", "--skip", "watch.gpu_use", program=program)
    assert "of its limit of 1000 MiB. At this rate it runs out in" in " ".join(run.stderr.split()), run.stderr
    assert run.problems == []
