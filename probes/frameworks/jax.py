"""Imports JAX, proves that a jitted product ran on each GPU, and has XLA compile a kernel that needs libdevice."""

import os
import re
import sys
from typing import Any, Dict, List, Optional

from ..environment.inventory import distributions
from ..nvidia.libcuda import initialised_here
from ..runtime.steps import WrongResult, attempt, step
from .mapped import report_libraries


def describe_build() -> Dict[str, Any]:
    import jax

    installed = distributions(sys.path)
    return {
        "version": jax.__version__,
        "parts": {name: installed[name][0] for name in installed if re.match(r"jaxlib$|jax-cuda\d+-", name)},
        "platforms": {
            name: os.environ[name] for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME") if os.environ.get(name)
        },
        "started_cuda": initialised_here(),
    }


def confine(uuid: Optional[str]) -> None:
    """JAX starts every GPU that it sees, so one bad GPU would fail them all."""
    if uuid:
        os.environ["CUDA_VISIBLE_DEVICES"] = uuid


def load(uuid: Optional[str] = None) -> None:
    confine(uuid)
    # A cached program would prove nothing about the compiler.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_ENABLE_COMPILATION_CACHE="false")
    # An ordinal would not fit the mask that each GPU is tried with.
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAX_CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
    step("build", describe_build)


def device_types() -> List[str]:
    import jax

    return [device.platform.upper() for device in jax.devices()]


def multiply(platform: str) -> None:
    import jax
    import numpy

    # Small whole numbers are exact in every precision that XLA may choose.
    a, b = (numpy.random.randint(-4, 5, shape).astype("float32") for shape in ((48, 56), (56, 40)))
    result = jax.jit(lambda left, right: jax.numpy.dot(left, right) * 3 + 1)(jax.device_put(a), jax.device_put(b))
    devices = result.devices() if hasattr(result, "devices") else [result.device_buffer.device()]
    if {device.platform for device in devices} != {platform}:
        raise RuntimeError(f"the product was computed, but not on the {platform.upper()}")
    wrong = result.size - int((abs(numpy.asarray(result) - (a.dot(b) * 3 + 1)) < 0.1).sum())
    if wrong:
        raise WrongResult(f"{wrong} of {result.size} entries of the product are wrong")


def exercise(uuid: Optional[str]) -> None:
    confine(uuid)
    if "GPU" in (attempt("devices", device_types) or []):
        attempt("op", lambda: multiply("gpu"))
    report_libraries()


def compile_sine() -> None:
    import jax
    import numpy

    jax.jit(jax.numpy.sin)(jax.device_put(numpy.full(64, 0.5, "float32"))).block_until_ready()


def compile_with_xla(uuid: Optional[str]) -> None:
    confine(uuid)
    if "GPU" in step("devices", device_types):
        step("compile", compile_sine)
