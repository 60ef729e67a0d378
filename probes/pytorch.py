"""Imports torch, then does on each GPU what a training step does, and compares it with the CPU."""

import os
from typing import Any, Callable, Dict, List

from .libcuda import initialised_here
from .steps import WrongResult, attempt, step

# Far above the rounding of cuDNN's FFT and Winograd transforms, and far below one wrong term.
TOLERANCE = 0.05


def describe_build() -> Dict[str, Any]:
    import torch

    distributed = getattr(torch, "distributed", None)
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "rocm": getattr(torch.version, "hip", None),
        "has_rpc": bool(distributed and distributed.is_available() and hasattr(torch._C, "_rpc_init")),
        "started_cuda": initialised_here(),
    }


def load() -> None:
    # Touch no tensor here, or forked RPC workers abort; and nothing of torch.cuda, or forks may not use CUDA.
    step("build", describe_build)


def inspect_fork() -> None:
    import torch

    attempt("may_use_cuda", lambda: not getattr(torch._C, "_cuda_isInBadFork", bool)())
    # get_arch_list() wraps this, but is empty without a usable GPU.
    attempt("architectures", lambda: (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split())


def count_devices() -> None:
    import torch

    step("count", lambda: torch.cuda.device_count() if torch.cuda.is_available() else 0)


def compare(work: Callable[..., List[Any]], shapes: List[List[int]], device: Any) -> None:
    import torch

    # Small whole numbers are exact in every precision that a GPU may choose.
    inputs = [torch.randint(-2, 3, shape, device="cpu").float() for shape in shapes]
    expected = work(*[tensor.clone() for tensor in inputs])
    for ours, theirs in zip(expected, work(*[tensor.to(device) for tensor in inputs])):
        wrong = ours.numel() - int(((theirs.detach().cpu() - ours.detach()).abs() <= TOLERANCE).sum())
        if wrong:
            raise WrongResult(f"{wrong} of {ours.numel()} values differ from the CPU's")


def exercise(index: int) -> None:
    import torch
    from torch.nn import functional

    device = torch.device("cuda", index)
    torch.set_num_threads(1)
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # a transform in TF32 could round a healthy GPU past the tolerance

    def start() -> str:
        torch.cuda.set_device(index)
        compare(lambda x: [x * 3 + 1], [[4096]], device)
        return str(torch.cuda.get_device_name(index))

    def convolve() -> None:
        compare(lambda x, w: [functional.conv2d(x, w, padding=1)], [[4, 8, 16, 16], [8, 8, 3, 3]], device)

    def gradients(*tensors: Any) -> List[Any]:
        images, filters, weight, bias, scale = [tensor.requires_grad_() for tensor in tensors]
        features = functional.conv2d(images, filters).reshape(2, -1)
        (functional.linear(features, weight, bias) * scale).sum().backward()
        return [images.grad, filters.grad, weight.grad, bias.grad]

    step("device", start)
    attempt("matmul", lambda: compare(lambda a, b: [torch.matmul(a, b)], [[96, 128], [128, 64]], device))
    attempt("conv", convolve)
    attempt("backward", lambda: compare(gradients, [[2, 4, 6, 6], [4, 4, 3, 3], [8, 64], [8], [2, 8]], device))
    attempt("cudnn", torch.backends.cudnn.version)  # raises if it dislikes the cuDNN that was loaded
