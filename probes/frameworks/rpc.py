"""One of two torch RPC workers. RPC runs any pickle that it is sent, so they listen on loopback only."""

import os
from typing import Any, List

from ..runtime.steps import DRIVER_LIMIT, WrongResult, step

STEP_LIMIT = 30.0  # most RPC faults hang, whatever rpc_timeout says
RENDEZVOUS_PREFIXES = ("TORCHELASTIC_", "MASTER_", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_")
WEIGHTS, INPUTS = [1.0, 2.0, 3.0], [4.0, 5.0, 6.0]


def make_weights() -> Any:
    import torch

    return torch.tensor(WEIGHTS, requires_grad=True)


def scale_by(weights: Any, inputs: Any) -> Any:
    return weights.local_value() * inputs


def gradient_of(weights: Any, context: int) -> Any:
    from torch.distributed import autograd

    return autograd.get_gradients(context)[weights.local_value()]


def expect(what: str, tensor: Any, expected: List[float]) -> None:
    if tensor.tolist() != expected:
        raise WrongResult(f"{what} is {tensor.tolist()}, not {expected}")


def isolate() -> None:
    for name in [name for name in os.environ if name.startswith(RENDEZVOUS_PREFIXES)]:
        del os.environ[name]
    # The job's own interface variables are validated separately.
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")


def join(rank: int) -> None:
    from torch.distributed import rpc

    # A file in the probe's private folder needs no port and no name resolution.
    address = "file://" + os.path.join(os.environ["TMPDIR"], "rendezvous")
    options = getattr(rpc, "TensorPipeRpcBackendOptions", None)
    extra = {"backend": rpc.BackendType.TENSORPIPE} if options else {}
    settings = options(num_worker_threads=2) if options else rpc.ProcessGroupRpcBackendOptions()
    settings.init_method = address
    rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=settings, **extra)


def lead(deep: bool) -> None:
    import torch
    from torch.distributed import autograd, rpc

    def call() -> None:
        total = rpc.rpc_sync("worker1", torch.add, args=(torch.tensor(WEIGHTS), torch.tensor(INPUTS)))
        expect("the remote sum", total, [5.0, 7.0, 9.0])
        expect("the RRef's value", rpc.remote("worker1", make_weights).to_here(), WEIGHTS)

    def backward(context: int, weights: Any) -> Any:
        inputs = torch.tensor(INPUTS, requires_grad=True)
        autograd.backward(context, [rpc.rpc_sync("worker1", scale_by, args=(weights, inputs)).sum()])
        return inputs

    def check_gradients() -> None:
        weights = rpc.remote("worker1", make_weights)
        with autograd.context() as context:
            inputs = backward(context, weights)
            expect("the local gradient", autograd.get_gradients(context)[inputs], WEIGHTS)
            expect("the remote gradient", rpc.rpc_sync("worker1", gradient_of, args=(weights, context)), INPUTS)

    def optimize() -> None:
        from torch.distributed.optim import DistributedOptimizer

        weights = rpc.remote("worker1", make_weights)
        optimizer = DistributedOptimizer(torch.optim.SGD, [weights], lr=0.5)
        with autograd.context() as context:
            backward(context, weights)
            optimizer.step(context)
        expect("the weight after one step", weights.to_here(), [-1.0, -0.5, 0.0])

    step("call", call, STEP_LIMIT)
    step("autograd", check_gradients, STEP_LIMIT)
    if deep:
        step("optimizer", optimize)  # imports much more of torch, which may be slow


def worker(rank: int, deep: bool) -> None:
    import torch
    from torch.distributed import rpc

    isolate()
    if torch.version.cuda:  # init_rpc would make this call itself; taken apart, a hang names the driver
        step("driver", lambda: bool(torch.cuda.is_available()), DRIVER_LIMIT)
    step("start", lambda: join(rank), STEP_LIMIT)
    if rank == 0:
        lead(deep)
    # The second worker serves the first from inside this call.
    step("shutdown", rpc.shutdown, STEP_LIMIT if rank == 0 else None)
