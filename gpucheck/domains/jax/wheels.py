"""Picks the CUDA plugin of JAX that fits this driver and these GPUs, and that the package index can resolve."""

import re

from gpucheck.domains.driver.remedies import driver_major
from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.packages.changes import Change, uses_wheelhouse
from gpucheck.domains.packages.install import change_packages
from gpucheck.domains.torch.wheels import pair
from gpucheck.engine.results import ENVIRONMENT, Remedy

Release = tuple[int, ...]

FIRST_FOR_CUDA_13 = (0, 7, 2)
FIRST_GPU_OF_CUDA_13 = (7, 5)
LAST_FOR_CUDA_11 = "0.4.25"
# From these on, jax[cuda12] installs the plugin and NVIDIA's libraries.
FIRST_WITH_PLUGIN: dict[str, Release] = {"x86_64": (0, 4, 26), "aarch64": (0, 4, 29)}
OLDEST_PYTHON = (3, 9)  # of those releases
WITHDRAWN = (0, 4, 32)
WITHOUT_ARM_PLUGIN = (0, 4, 38)


def release(version: str) -> Release:
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def _nearest_with_plugin(installed: Release, machine: str) -> Release:
    if installed == WITHDRAWN:
        return (0, 4, 33)
    if installed == WITHOUT_ARM_PLUGIN and machine == "aarch64":
        return (0, 5, 0)
    return max(installed, FIRST_WITH_PLUGIN[machine])


def _cuda_major(facts: FrameworkFacts, version: Release, driver: int) -> int:
    modern = all(gpu.device.capability >= FIRST_GPU_OF_CUDA_13 for gpu in facts.gpus if gpu.device)
    newest = 13 if driver >= 13 and modern and version >= FIRST_FOR_CUDA_13 else 12
    # Beside another framework, the same CUDA version keeps their wheels from overwriting each other.
    packages = (facts.package(name) for name in ("jax", "torch", "tensorflow"))
    majors = (package.cuda_major for package in packages if package and package.cuda_major in (12, newest))
    return next(majors, None) or newest


def install_gpu_build(facts: FrameworkFacts, advice: str) -> Remedy:
    """The installed release, for the CUDA version that it has or else for the newest that this node can run."""
    build, environment = facts.jax.imported.build.value, facts.target.survey.environment.value
    assert build and environment
    driver = driver_major(facts) or 12
    if driver < 12:
        fix = f"The last JAX for CUDA 11 is {LAST_FOR_CUDA_11}. Use that, or a node with a newer driver."
        return Remedy(ENVIRONMENT, fix)
    if pair(environment.version) < OLDEST_PYTHON or environment.machine not in FIRST_WITH_PLUGIN:
        fix = "JAX's CUDA plugin needs Python 3.9 or later, on x86 or Arm. Use such a Python, or the site's module."
        return Remedy(ENVIRONMENT, fix)
    nearest = _nearest_with_plugin(release(build.version), environment.machine)
    major, version = _cuda_major(facts, nearest, driver), ".".join(map(str, nearest))
    other = 12 if major == 13 else 13
    # conda and a wheelhouse may lack this very release.
    pin = f"<={version}" if uses_wheelhouse(facts) else f"=={version}"
    change = Change(
        "jax",
        [f"jax[cuda{major}]{pin}"],
        conda_specs=[f"jaxlib <={version} cuda*", "jax"],
        follows="jaxlib",
        cuda=f"{major}.0",
        remove=[f"jax-cuda{other}-plugin", f"jax-cuda{other}-pjrt"],
    )
    return change_packages(facts, "jax", advice, change)
