"""Picks the official torch wheel that fits this driver, these GPUs and this Python.

The tables follow PyTorch's release compatibility matrix. They only ever explain a failure that was seen.
"""

import re
from collections.abc import Iterator, Sequence

from gpucheck.checks.advice.install import replace_package
from gpucheck.checks.base import ENVIRONMENT, Remedy
from gpucheck.facts import Facts

Pair = tuple[int, int]

INDEX = "https://download.pytorch.org/whl/"
# torch release: oldest and newest Python 3.x, CUDA builds
RELEASES: dict[Pair, tuple[int, int, tuple[int, ...]]] = {
    (2, 14): (10, 15, (130, 126)),
    (2, 13): (10, 15, (130, 126)),
    (2, 12): (10, 14, (130, 126)),
    (2, 11): (10, 14, (130, 128, 126)),
    (2, 10): (10, 14, (130, 128, 126)),
    (2, 9): (10, 14, (130, 128, 126)),
    (2, 8): (9, 13, (128, 126)),
    (2, 7): (9, 13, (128, 126, 118)),
    (2, 6): (9, 13, (126, 124, 118)),
    (2, 5): (9, 12, (124, 121, 118)),
    (2, 4): (8, 12, (124, 121, 118)),
    (2, 3): (8, 12, (121, 118)),
    (2, 2): (8, 12, (121, 118)),
    (2, 1): (8, 11, (121, 118)),
    (2, 0): (8, 11, (118, 117)),
    (1, 13): (7, 10, (117, 116)),
    (1, 12): (7, 10, (116, 113, 102)),
    (1, 10): (6, 9, (113, 102)),
}
# CUDA build, from this one on: lowest and highest compute capability
CAPABILITIES: tuple[tuple[int, Pair, Pair], ...] = (
    (128, (7, 5), (12, 9)),
    (121, (5, 0), (9, 0)),
    (118, (3, 7), (9, 0)),
    (113, (3, 7), (8, 9)),
    (102, (3, 7), (7, 5)),
)


def pair(version: str) -> Pair:
    numbers = [*map(int, re.findall(r"\d+", version)[:2]), 0, 0]
    return numbers[0], numbers[1]


def covers(architectures: str, gpu: Pair) -> bool:
    """A cubin runs on its own major with an equal or higher minor; PTX on anything equal or higher."""
    for kind, major, minor, suffix in re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", architectures):
        built = int(major), int(minor)
        if built == gpu or (
            suffix != "a" and built < gpu and (built[0] == gpu[0] or (kind == "compute" and not suffix))
        ):
            return True
    return False


def fitting_builds(python: Pair, driver: int, gpus: Sequence[Pair], arm: bool) -> Iterator[tuple[Pair, int]]:
    """Newest first. `driver` is as cuDriverGetVersion gives it."""
    supported = driver // 1000 * 10 + driver % 1000 // 10
    for release, (oldest, newest, builds) in RELEASES.items():
        # A build no newer than the driver also avoids the limits of minor-version compatibility.
        for build in sorted(builds, key=lambda build: build > supported):
            lowest, highest = next((low, high) for first, low, high in CAPABILITIES if build >= first)
            runs = build <= supported or (build >= 110 and build // 10 == supported // 10)
            on_machine = not arm or (build >= 126 and all(gpu >= (8, 0) for gpu in gpus))
            if runs and on_machine and oldest <= python[1] <= newest and all(lowest <= gpu <= highest for gpu in gpus):
                yield release, build


def fitting_torch(facts: Facts, advice: str = "Install a build that fits this driver and GPU.") -> Remedy:
    environment, build = facts.target.survey.environment.value, facts.torch.imported.build.value
    package = facts.package("torch")
    assert environment and package
    installed = pair(build.version if build else package.version or "")
    gpus = [gpu.device.capability for gpu in facts.gpus if gpu.device]
    node = facts.system.node.value
    if node and node.tegra:
        return Remedy(ENVIRONMENT, "Install the torch build that NVIDIA publishes for this JetPack release.")
    driver, arm = facts.cuda.version.value or 0, environment.machine == "aarch64"
    fits = list(fitting_builds(pair(environment.version), driver, gpus, arm))
    if not fits:
        return Remedy(
            ENVIRONMENT,
            f"No official torch wheel that gpucheck knows fits this driver and GPU on Python {environment.version}. "
            "Try another Python version or the site's own torch module, or ask staff about a newer driver.",
        )
    (major, minor), cuda = next((fit for fit in fits if fit[0] == installed), fits[0])
    companions = [name for name in ("torchvision", "torchaudio") if facts.package(name)]
    return replace_package(
        facts, "torch", advice, [f"torch=={major}.{minor}.*", *companions, "--index-url", f"{INDEX}cu{cuda}"]
    )
