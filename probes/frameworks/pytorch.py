"""Imports torch, then does on each GPU what a training step does, and compares it with the CPU."""

import importlib.util
import os
from typing import Any, Callable, Dict, List, Optional

from ..nvidia.libcuda import initialised_here
from ..runtime.steps import WrongResult, attempt, step
from .mapped import report_libraries

# Far above the rounding of cuDNN's FFT and Winograd transforms, and far below one wrong term.
_TOLERANCE = 0.05


def _describe_build() -> Dict[str, Any]:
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
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # a transform in TF32 could round a healthy GPU past the tolerance
    # Touch no tensor here, or forked RPC workers abort; and nothing of torch.cuda, or forks may not use CUDA.
    step("build", _describe_build)


def inspect_fork() -> None:
    import torch

    attempt("may_use_cuda", lambda: not getattr(torch._C, "_cuda_isInBadFork", bool)())
    # get_arch_list() wraps this, but is empty without a usable GPU.
    attempt("architectures", lambda: (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split())


def _exchange_with_numpy() -> Optional[str]:
    import torch

    if not importlib.util.find_spec("numpy"):
        return None
    import numpy

    if torch.from_numpy(torch.ones(3, device="cpu").numpy() * 2).tolist() != [2, 2, 2]:
        raise WrongResult("an array changed on its way between torch and NumPy")
    return str(numpy.__version__)


def inspect_libraries() -> None:
    attempt("numpy", _exchange_with_numpy)
    report_libraries()


def count_devices() -> None:
    import torch

    step("count", lambda: torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _compare(work: Callable[..., List[Any]], shapes: List[List[int]], device: Any, half: bool = False) -> None:
    import torch

    # Small whole numbers are exact in every precision that a GPU may choose.
    inputs = [torch.randint(-2, 3, shape, device="cpu").float() for shape in shapes]
    expected = work(*[tensor.clone() for tensor in inputs])
    for ours, theirs in zip(expected, work(*[(tensor.half() if half else tensor).to(device) for tensor in inputs])):
        wrong = ours.numel() - int(((theirs.detach().cpu().float() - ours.detach()).abs() <= _TOLERANCE).sum())
        if wrong:
            precision = " in float16" if half else ""
            raise WrongResult(f"{wrong} of {ours.numel()} values differ from the CPU's{precision}")


def exercise(index: int) -> None:
    import torch
    from torch.nn import functional

    device = torch.device("cuda", index)
    torch.set_num_threads(1)

    def start() -> str:
        torch.cuda.set_device(index)
        _compare(lambda x: [x * 3 + 1], [[4096]], device)
        return str(torch.cuda.get_device_name(index))

    def multiply() -> None:
        # float16 goes through cublasGemmEx, and a bias through cublasLt: mixed copies of the two fail only there.
        for half in (False, True):
            shapes = [[96, 128], [128, 64], [64]]
            _compare(lambda a, b, bias: [torch.matmul(a, b), torch.addmm(bias, a, b)], shapes, device, half)

    def convolve() -> None:
        _compare(lambda x, w: [functional.conv2d(x, w, padding=1)], [[4, 8, 16, 16], [8, 8, 3, 3]], device)

    def gradients(*tensors: Any) -> List[Any]:
        images, filters, weight, bias, scale = [tensor.requires_grad_() for tensor in tensors]
        features = functional.conv2d(images, filters).reshape(2, -1)
        (functional.linear(features, weight, bias) * scale).sum().backward()
        return [images.grad, filters.grad, weight.grad, bias.grad]

    step("device", start)
    attempt("matmul", multiply)
    attempt("conv", convolve)
    attempt("backward", lambda: _compare(gradients, [[2, 4, 6, 6], [4, 4, 3, 3], [8, 64], [8], [2, 8]], device))
    attempt("cudnn", torch.backends.cudnn.version)  # raises if it dislikes the cuDNN that was loaded
    report_libraries()
