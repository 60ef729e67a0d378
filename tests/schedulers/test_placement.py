"""Where a job could go, in the words of several Slurm releases."""

import pytest

from gpucheck.schedulers.slurm.controller import SlurmNode
from gpucheck.schedulers.slurm.placement import shortage


def node(name, state="allocated", cpus="64", megabytes="512000", gres="gpu:a100:4(S:0,1),shard:8", features="ib,r1"):
    return SlurmNode(name, name, state, cpus, megabytes, gres, features)


@pytest.mark.parametrize(
    ("asked", "spare", "fits"),
    [
        ({}, {"state": "idle~"}, True),
        ({}, {"state": "drained*"}, False),
        ({"TresPerNode": "gres:gpu:4"}, {}, True),
        ({"TresPerNode": "gres:gpu"}, {"gres": "(null)"}, False),
        ({"TresPerNode": "gres/gpu:a100:4"}, {}, True),
        ({"TresPerNode": "gres/gpu:h100:1"}, {}, False),
        ({"TresPerNode": "gres/gpu:4"}, {"gres": "gpu:a100:2,gpu:t4:2"}, True),
        ({"TresPerNode": "gres/gpu:1g.5gb:2"}, {"gres": "gpu:1g.5gb:7(S:0)"}, True),
        ({"TresPerJob": "gres/gpu:8"}, {}, False),
        ({"TresPerTask": "cpu=8,gres/gpu=2", "NumTasks": "2"}, {}, True),
        ({"TresPerTask": "cpu=8,gres/gpu:a100=2", "NumTasks": "3"}, {}, False),
        ({"MinMemoryNode": "500G"}, {}, True),
        ({"MinMemoryNode": "1T"}, {}, False),
        ({"MinCPUsNode": "96"}, {}, False),
        ({"Features": "(null)"}, {"features": "(null)"}, True),
        ({"Features": "ib&(r1|r2)"}, {"features": "ib,r2"}, True),
        ({"Features": "ib&(r1|r2)"}, {"features": "r2"}, False),
        ({"Features": "ib|r2&r3"}, {}, False),
        ({"Features": "[r1|r2]"}, {}, True),
        ({"Features": "[r1|r2]"}, {"features": "r2"}, False),
        ({"Features": "ib*1"}, {"features": "r1"}, False),
    ],
)
def test_a_spare_node_must_offer_what_the_job_asked_for(asked, spare, fits):
    nodes = [node("bad"), node("spare", **spare)]
    assert (shortage({"Partition": "gpu", **asked}, 1, nodes, {"bad"}, set()) is None) is fits
