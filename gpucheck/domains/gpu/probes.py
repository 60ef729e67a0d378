"""Collects the kernel log's Xids. NVML's health and occupancy readings come with the driver's, in `node`."""

from gpucheck.domains.driver.probes import own_python
from gpucheck.domains.facts import Probe
from gpucheck.domains.gpu.facts import Health
from gpucheck.domains.session import Session


async def collect(session: Session) -> None:
    if Probe.KERNEL_LOG in session.wanted:
        session.facts.health = await (await own_python(session)).fork(Health, "nvidia.kernel_log:read_xids")
