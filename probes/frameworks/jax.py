"""Imports JAX, proves that a jitted product ran on each GPU, and has XLA compile a kernel that needs libdevice."""

import os
import re
import sys
from typing import Any, Dict, List, Optional

from ..environment.distributions import distributions
from ..nvidia.libcuda import initialised_here, show_only_gpu
from ..runtime.steps import WrongResult, attempt, step
from .mapped import report_libraries


def _describe_build() -> Dict[str, Any]:
    import jax

    installed = distributions(sys.path)
    variables = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
    return {
        "version": jax.__version__,
        "parts": {name: installed[name][0] for name in installed if re.match(r"jaxlib$|jax-cuda\d+-", name)},
        "platforms": {name: os.environ[name] for name in variables if os.environ.get(name)},
        "started_cuda": initialised_here(),
    }


def load(uuid: Optional[str] = None) -> None:
    show_only_gpu(uuid)
    # A cached program would prove nothing about the compiler.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_ENABLE_COMPILATION_CACHE="false")
    # An ordinal would not fit the mask that each GPU is tried with.
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAX_CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
    step("build", _describe_build)


def _device_types() -> List[str]:
    import jax

    return [device.platform.upper() for device in jax.devices()]


def _multiply(platform: str) -> None:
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
    show_only_gpu(uuid)
    if "GPU" in (attempt("devices", _device_types) or []):
        attempt("op", lambda: _multiply("gpu"))
    report_libraries()


def _compile_sine() -> None:
    import jax
    import numpy

    jax.jit(jax.numpy.sin)(jax.device_put(numpy.full(64, 0.5, "float32"))).block_until_ready()


def compile_with_xla(uuid: Optional[str]) -> None:
    show_only_gpu(uuid)
    if "GPU" in step("devices", _device_types):
        step("compile", _compile_sine)
