"""Stand-ins for Slurm's and NVIDIA's commands, and a bundle read back. Slurm's output is that of 22.05, shortened."""

import json
import shlex
import tarfile

from tests.standin.node import GPUCHECK

SCONTROL_JOB = """\
JobId=48211 JobName=my train
   UserId=alice(4242) GroupId=users(100) MCS_label=N/A
   Priority=4294901759 Nice=0 Account=(null) QOS=(null)
   JobState=FAILED Reason=NonZeroExitCode Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=3:0
   StartTime=2026-12-25T13:41:04 EndTime=2026-12-25T13:41:09 Deadline=N/A
   Partition=gpu AllocNode:Sid=login3:0
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList={nodes}
   Command={work}/t.sh --epochs 3
   WorkDir={work}
   StdErr={work}/%x-48211-%N.out
   StdIn=/dev/null
   StdOut={work}/%x-48211-%N.out
   TresPerNode=gres:gpu:1
"""
SCONTROL_NODE = """\
NodeName=$3 Arch=x86_64 CoresPerSocket=1
   Gres=gpu:h100:4
   NodeAddr=$3 NodeHostName=$3 Version=22.05.8
   State=IDLE ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
"""
# Reconstructed in the layout of `nvidia-smi -q`.
SMI = """\
Driver Version                            : 535.161.08
GPU 00000000:3B:00.0
    Product Name                          : Tesla T4
    Serial Number                         : 1322519087654
    GPU UUID                              : {uuid}
    VBIOS Version                         : 90.04.38.00.03
    Processes
        Process ID                        : 4021
            Type                          : C
            Name                          : python bobs_thesis.py --lr 3
"""
ECC_LOG = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"


def printing(text):
    return f"printf %s {shlex.quote(text)}"


class Tools:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def add(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def slurm(self, work, nodes, script="#!/bin/bash\nsrun python train.py\n"):
        job = printing(SCONTROL_JOB.format(work=work, nodes=nodes))
        cases = f"job) {job};; batch_script) {printing(script)};; node) cat <<END\n{SCONTROL_NODE}END\n;;"
        self.add("scontrol", f"case $2 in {cases} esac")


class Written:
    def __init__(self, node, *arguments, env=None, stdin=None):
        self.path = node.folder / "work/ticket.tar.gz"
        command = [GPUCHECK, "bundle", "--skip", "cpu", "-o", self.path, *arguments]
        piped = ["sh", "-c", 'cat "$0" | "$@"', stdin] if stdin else []
        process = node.execute(*map(str, [*piped, *command]), env=env)
        assert (process.returncode, process.stderr) == (0, ""), process.stderr
        self.said = " ".join(process.stdout.split())
        with tarfile.open(self.path) as archive:
            self.members = {one.name.split("/", 1)[1]: archive.extractfile(one).read().decode() for one in archive}
        self.ticket = self.members["ticket.md"]
        self.manifest, self.report = (json.loads(self.members[name]) for name in ("manifest.json", "report.json"))
        self.everything = "\n".join([*self.members, *self.members.values()])
