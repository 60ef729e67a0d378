"""Collects how the environment was made. No verdict rests on it: without an answer, fixes are worded for pip."""

from gpucheck.domains.facts import Probe
from gpucheck.domains.packages.facts import Installer, InstallerSurvey
from gpucheck.domains.session import Session

# The checks that need these may print an install command.
USED_BY = {Probe.TORCH, Probe.TENSORFLOW, Probe.JAX, Probe.XLA_SEARCH, Probe.PACKAGES, Probe.JIT}


async def collect(session: Session) -> None:
    target = session.facts.target
    if session.target_usable:
        survey = await session.in_target().call(InstallerSurvey, "environment.installers:describe")
        target.installer = survey.installer.value or Installer()
