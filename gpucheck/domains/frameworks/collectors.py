"""The frameworks' collectors, and what other collectors share with them."""

from gpucheck.domains.frameworks.imported import Framework, mask_for
from gpucheck.domains.libdevice.probes import jax, tensorflow, xla_search
from gpucheck.domains.torch.probes import imported_torch, torch

__all__ = ["Framework", "imported_torch", "jax", "mask_for", "tensorflow", "torch", "xla_search"]
