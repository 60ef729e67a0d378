"""One operation for each torch extension that reaches its own GPU kernels, with an answer worked out on the CPU."""

from typing import Any, Callable, Dict, List, Tuple

from ..runtime.steps import WrongResult

# Far above the rounding of half precision and of 8-bit quantisation, for values near 1.
TOLERANCE = 0.05


def verify(what: str, result: Any, expected: Any) -> None:
    # Some extensions never ask whether their kernel started. The next kernel of torch's raises their error.
    result = (result.detach() * 1).cpu().float()
    if result.shape != expected.shape:
        raise WrongResult(f"{what} gave shape {list(result.shape)} instead of {list(expected.shape)}")
    wrong = expected.numel() - int(((result - expected.float()).abs() <= TOLERANCE).sum())
    if wrong:
        raise WrongResult(f"{what}: {wrong} of {expected.numel()} values are wrong")


def whole_numbers(*shape: int) -> Any:
    import torch

    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def suppress_boxes(device: Any) -> None:
    import torch
    from torchvision.ops import nms

    # Pairs of boxes that nearly coincide, far from the next pair. The second of each has the higher score.
    lefts = [20.0 * (number // 2) + number % 2 for number in range(200)]
    boxes = torch.tensor([[left, 0.0, left + 10, 10.0] for left in lefts])
    kept = nms(boxes.to(device), torch.arange(200.0).to(device), 0.5)
    verify("nms", kept, torch.arange(199, 0, -2))


def filter_audio(device: Any) -> None:
    import torch
    from torchaudio.functional import lfilter

    signal = whole_numbers(2, 64) / 8  # small enough that the output is not clamped
    expected = signal.clone()
    for moment in range(1, 64):
        expected[:, moment] += expected[:, moment - 1] / 2
    feedback, forward = torch.tensor([1.0, -0.5]), torch.tensor([1.0, 0.0])
    verify("lfilter", lfilter(signal.to(device), feedback.to(device), forward.to(device)), expected)


def scatter_maxima(device: Any) -> None:
    import torch
    from torch_scatter import scatter_max  # scatter_add would run none of its kernels

    values = whole_numbers(3, 128)
    maxima, _ = scatter_max(values.reshape(-1).to(device), (torch.arange(3 * 128) % 128).to(device), dim=0)
    verify("scatter_max", maxima, values.max(0)[0])


def multiply_sparse(device: Any) -> None:
    import torch
    import torch_sparse

    def entries(matrix: Any) -> List[Any]:
        """Sorted and free of duplicates, as cuSPARSE requires."""
        index = matrix.nonzero().t().contiguous()
        return [index.to(device), matrix[index[0], index[1]].to(device)]

    left, right = whole_numbers(24, 32).clamp(min=0), whole_numbers(32, 16).clamp(max=0)
    index, values = torch_sparse.spspmm(*entries(left), *entries(right), 24, 32, 16)
    index, values = (index * 1).cpu(), values.cpu()
    product = torch.zeros(24, 16).index_put_((index[0], index[1]), values, accumulate=True)
    verify("spspmm", product, left @ right)
    if hasattr(torch_sparse, "SparseTensor"):  # from 0.6.16 on, spspmm leaves the work to torch
        index, values = entries(left)
        matrix = torch_sparse.SparseTensor(row=index[0], col=index[1], value=values, sparse_sizes=(24, 32))
        verify("spmm", matrix.matmul(right.to(device)), left @ right)


def attention_case(device: Any) -> Tuple[List[Any], Any]:
    """Query, key and value as (batch, sequence, heads, features) in half precision, and their attention."""
    inputs = list(whole_numbers(3, 1, 128, 2, 64))
    query, key, value = [tensor.transpose(1, 2) for tensor in inputs]
    expected = (query @ key.transpose(2, 3) / 8).softmax(-1) @ value
    return [tensor.half().to(device) for tensor in inputs], expected.transpose(1, 2)


def flash_attention(device: Any) -> None:
    import torch
    from flash_attn import flash_attn_interface as interface

    inputs, expected = attention_case(device)
    if hasattr(interface, "flash_attn_varlen_func"):
        verify("flash_attn_func", interface.flash_attn_func(*inputs), expected)
    else:  # before 2.0
        ends = torch.tensor([0, 128], dtype=torch.int32).to(device)
        result = interface.flash_attn_unpadded_func(*[tensor[0] for tensor in inputs], ends, ends, 128, 128, 0.0)
        verify("flash_attn_unpadded_func", result, expected[0])


def efficient_attention(device: Any) -> None:
    from xformers.ops import memory_efficient_attention

    inputs, expected = attention_case(device)
    verify("memory_efficient_attention", memory_efficient_attention(*inputs), expected)


def quantise(device: Any) -> None:
    from bitsandbytes import functional

    values = whole_numbers(2, 4096) / 2
    packed, state = functional.quantize_blockwise(values.to(device))
    verify("quantize_blockwise and back", functional.dequantize_blockwise(packed, state), values)


OPERATIONS: Dict[str, Callable[[Any], None]] = {
    "torchvision": suppress_boxes,
    "torchaudio": filter_audio,
    "torch_scatter": scatter_maxima,
    "torch_sparse": multiply_sparse,
    "flash_attn": flash_attention,
    "xformers": efficient_attention,
    "bitsandbytes": quantise,
}
