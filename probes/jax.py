"""Has JAX compile a kernel that needs libdevice."""

import os
from typing import List, Optional

from .steps import step


def device_types() -> List[str]:
    import jax

    return [device.platform.upper() for device in jax.devices()]


def compile_sine() -> None:
    import jax
    import numpy

    jax.jit(jax.numpy.sin)(numpy.full(64, 0.5, "float32")).block_until_ready()


def compile_with_xla(uuid: Optional[str]) -> None:
    # A cached program would prove nothing about the compiler.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_ENABLE_COMPILATION_CACHE="false")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    if uuid:
        os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    if "GPU" in step("devices", device_types):
        step("compile", compile_sine)
