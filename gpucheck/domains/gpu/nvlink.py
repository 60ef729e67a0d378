"""How many NVLinks a GPU should have up. That depends on the board, its bridges and the node."""

import re

from gpucheck.domains.driver.facts import Node
from gpucheck.domains.facts import DriverFacts
from gpucheck.domains.gpu.facts import NvLinks
from gpucheck.domains.gpu.inventory import JobGpu

# How many links a GPU that plugs into NVSwitches has, by compute capability. NVML may list more, as down.
SWITCHED_LINKS = {7: 6, 8: 12}
# These export models report the capability of the A100 and H100, and have links disabled.
CUT_DOWN_MODELS, CUT_DOWN_LINKS = re.compile(r"\b[AH]800\b"), 8


def _links_when_switched(gpu: JobGpu, links: NvLinks) -> int:
    listed, identity = len(links.up) + len(links.down), gpu.nvml.identity.value
    if identity and CUT_DOWN_MODELS.search(identity.name):
        return min(listed, CUT_DOWN_LINKS)
    device = gpu.cuda.device if gpu.cuda else None
    if device is None:  # its generation is not known, so only the least is
        return min(listed, *SWITCHED_LINKS.values())
    return min(listed, SWITCHED_LINKS.get(device.major, listed))


def siblings_links(facts: DriverFacts, gpu: JobGpu) -> list[NvLinks]:
    """Of the other GPUs of the same model. MIG turns a GPU's links off."""
    own = gpu.nvml.identity.value
    return [
        board.nvlinks.value
        for board in facts.nvml_gpus
        if board is not gpu.nvml and board.nvlinks.value and not board.mig.value
        if own and board.identity.value and board.identity.value.name == own.name
    ]


def should_be_up(facts: DriverFacts, gpu: JobGpu, links: NvLinks) -> str | None:
    """Why more links should be up than are."""
    siblings, fabric = siblings_links(facts, gpu), gpu.nvml.fabric.value
    node = facts.system.node.value or Node()
    better = [other for other in siblings if len(other.up) > len(links.up)]
    if not (node.nvswitches or (fabric and fabric.state)):
        complete = [other for other in better if not other.down]
        if links.up and not complete:  # part of a mesh, as in a virtual machine, has uneven numbers by design
            return None
        # A dead GPU takes its peers' links down with it. Those with all links up are bridged in pairs, though
        # this job may see only one of a pair.
        in_pairs = len(better) % 2 == 0 or len(facts.nvml_gpus) < len(node.driven_gpus)
        if not links.up and complete == better and in_pairs:
            return None
    if better:
        return f"another GPU of the same model has {max(len(other.up) for other in better)} up"
    # A virtual machine with one GPU of such a node has its links turned off.
    switched = node.nvswitches or (fabric and fabric.exists and len(node.driven_gpus) > 1)
    if switched and len(links.up) < (expected := _links_when_switched(gpu, links)):
        return f"this node has NVSwitches, so {expected} should be"
    return None
