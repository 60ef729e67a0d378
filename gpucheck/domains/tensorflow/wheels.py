"""Picks the GPU build of TensorFlow that fits this driver and Python, and that the package index can resolve."""

import re

from gpucheck.domains.driver.remedies import cuda_version, driver_major
from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.packages.changes import Change, is_from_conda, uses_wheelhouse
from gpucheck.domains.packages.install import change_packages
from gpucheck.domains.torch.wheels import Pair, pair
from gpucheck.engine.results import ENVIRONMENT, Remedy

LAST_FOR_DRIVER = {10: ("2.3.4", (3, 8)), 11: ("2.14.1", (3, 11))}  # by CUDA major, with its newest Python
FIRST_WITH_GPU_IN_MAIN_PACKAGE = (2, 1)
FIRST_WITH_CUDA_EXTRA = (2, 14)
FIRST_FOR_CUDA_ON_CONDA_FORGE = (2, 6)
DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-nightly")  # which install the same files
# The extra of 2.14, without its TensorRT, which has no wheel for Python 3.11.
LIBRARIES_OF_2_14 = (
    "nvidia-cublas-cu11==11.11.3.6",
    "nvidia-cuda-cupti-cu11==11.8.87",
    "nvidia-cuda-nvcc-cu11==11.8.89",
    "nvidia-cuda-runtime-cu11==11.8.89",
    "nvidia-cudnn-cu11==8.7.0.84",
    "nvidia-cufft-cu11==10.9.0.58",
    "nvidia-curand-cu11==10.3.0.86",
    "nvidia-cusolver-cu11==11.4.1.48",
    "nvidia-cusparse-cu11==11.7.5.86",
    "nvidia-nccl-cu11==2.16.5",
)


def version_of(facts: FrameworkFacts) -> str:
    build, package = facts.tensorflow.imported.build.value, facts.package("tensorflow")
    assert package
    return build.version if build else package.version or ""


def gpu_requirements(version: str, python: Pair) -> list[str]:
    if not re.fullmatch(r"[\d.]+(-?rc\d+|\.post\d+)?", version):  # a nightly, or a build from source
        return ["tensorflow[and-cuda]"]
    if pair(version) < FIRST_WITH_GPU_IN_MAIN_PACKAGE:
        return [f"tensorflow-gpu=={version}"]
    if pair(version) < FIRST_WITH_CUDA_EXTRA:
        return [f"tensorflow=={version}"]
    if pair(version) == (2, 14) and python >= (3, 11):
        return [f"tensorflow=={version}", *LIBRARIES_OF_2_14]
    if version == "2.15.0":  # its extra needs a TensorRT that only NVIDIA's own index has
        return ["tensorflow[and-cuda]==2.15.0.post1"]
    return [f"tensorflow[and-cuda]=={version}"]


def install_gpu_build(facts: FrameworkFacts, advice: str) -> Remedy:
    """The installed release if the driver can run its GPU build, or else the last one that it can."""
    version, environment = version_of(facts).partition("+")[0], facts.target.survey.environment.value
    build, package = facts.tensorflow.imported.build.value, facts.package("tensorflow")
    assert environment and package
    if environment.machine != "x86_64":
        fix = "Use NVIDIA's TensorFlow container or the site's module: the wheels for Arm are CPU-only."
        return Remedy(ENVIRONMENT, fix)
    driver = driver_major(facts) or 12
    last, newest_python = LAST_FOR_DRIVER.get(driver, (version, (3, 99)))
    if pair(version) > pair(last):
        version = last
        if pair(environment.version) > newest_python:
            python = ".".join(map(str, newest_python))
            return Remedy(
                ENVIRONMENT, f"The last release for this driver is {last}. Install it under Python {python} or older."
            )
    if is_from_conda(facts, "tensorflow") and pair(version) < FIRST_FOR_CUDA_ON_CONDA_FORGE:
        return Remedy(
            ENVIRONMENT, f"conda-forge has no GPU build of {version}. Take it from pip, in a new environment."
        )
    major, minor = pair(version)
    up_to_this = f"<{major}.{minor + 1}"  # conda and a wheelhouse may lack this very release
    requirements = gpu_requirements(version, pair(environment.version))
    if uses_wheelhouse(facts):
        requirements = [f"tensorflow{up_to_this}"]
    wanted = "tensorflow-gpu" if requirements[0].startswith("tensorflow-gpu") else "tensorflow"
    rivals = [name for name in DISTRIBUTIONS if name != wanted]
    change = Change(
        "tensorflow",
        requirements,
        conda_specs=[f"tensorflow {up_to_this} cuda*"],
        cuda=cuda_version(facts.cuda.version.value or 12000),
        replace=not (build and build.cuda) or package.distribution in rivals,
        remove=rivals,
    )
    return change_packages(facts, "tensorflow", advice, change)
