"""torch RPC and distributed autograd between two real workers. The job may never use them, so faults are softened."""

from collections.abc import Iterator
from typing import Any

from gpucheck.domains.facts import RpcFacts
from gpucheck.domains.host.checks import FEW_OPEN_FILES
from gpucheck.domains.network.interfaces import GLOO, TENSORPIPE, exact_interface, variables_of
from gpucheck.domains.network.probes import RENDEZVOUS
from gpucheck.domains.network.rendezvous import first_problem, yields_to_rpc
from gpucheck.domains.rpc.facts import RpcWorker
from gpucheck.domains.rpc.probes import RPC, RPC_OPTIMIZER
from gpucheck.domains.torch import checks as torch
from gpucheck.engine.check import check
from gpucheck.engine.results import (
    CODE,
    ENVIRONMENT,
    SITE,
    Remedy,
    Result,
    ask_staff,
    evidence_from,
    fail,
    no_answer,
    passed,
    skip,
)
from gpucheck.engine.steps import Step


def no_rpc(facts: RpcFacts) -> Result | None:
    build = facts.torch.imported.build.value
    return torch.absent(facts) or (
        skip("This torch is built without RPC.", "not in this torch build") if build and not build.has_rpc else None
    )


def named_cause(facts: RpcFacts, step: Step[Any]) -> tuple[str, Remedy]:
    limits = facts.rpc.network.open_files.value
    if "requires_grad not set on root" in step.message:
        fix = "Something that runs when Python starts turns gradients off: look at sitecustomize and .pth files."
        return "the loss has no gradient", Remedy(CODE, fix)
    if limits and 0 < limits[0] <= FEW_OPEN_FILES:
        reason = f"only {limits[0]} files may be open at once"
        if 0 < limits[1] <= FEW_OPEN_FILES:
            return reason, Remedy(
                SITE, "That is the hard limit. Unless your own script set it, ask cluster staff to raise it."
            )
        return reason, Remedy(ENVIRONMENT, "Raise the limit in the job script:", ['ulimit -n "$(ulimit -Hn)"'])
    return "", Remedy(ENVIRONMENT, "If the job uses torch RPC, try another torch build. Otherwise add --skip rpc.")


def judge(facts: RpcFacts, name: str, doing: str, success: Result) -> Result:
    workers: list[RpcWorker] = [facts.rpc.leader, facts.rpc.peer]
    step: Step[Any] = getattr(workers[0], name)
    if step.ok and (name != "shutdown" or workers[1].shutdown.ok):
        return success
    # The first worker's hang or EOF is often only the aftermath of the second one's failure.
    broken = [(one, worker) for worker in workers for one in worker.steps if one.broke]
    if not broken:
        return no_answer(doing, next((one for one in workers[0].steps if one.stuck), step), workers[0])
    step, worker = min(broken, key=lambda pair: ("wrong", "crashed", "error", "hung").index(pair[0].state))
    how = {"hung": "hangs", "crashed": "crashes a worker", "wrong": "gives a wrong result"}.get(step.state, "fails")
    reason, remedy = named_cause(facts, step)
    if step is worker.driver:
        reason, remedy = "this torch calls the GPU driver even for CPU workers", ask_staff("check this one's driver")
    summary = f"{doing} {how}" + (f": {reason}." if reason else ".")
    result = fail(summary, remedy, *evidence_from(step, worker)).softened(step.state != "wrong")
    return result.following("host.open_files") if reason.endswith("open at once") else result


@check(
    "rpc.start",
    "Two RPC workers find each other",
    needs=[RPC, RENDEZVOUS],
    after=[torch.imports],
    unless=[no_rpc],
    soft=True,
)
def start(facts: RpcFacts) -> Result:
    """Runs init_rpc in two processes, on loopback only and with no GPU. Launchers' variables are set aside,
    so it works inside torchrun."""
    if facts.rpc.network.loopback_down:
        remedy = Remedy(SITE, "Ask whoever set up this node or container to bring it up (ip link set lo up).")
        return fail("The loopback interface is down, so RPC workers would hang.", remedy).softened()
    result = judge(facts, "start", "init_rpc", passed("Both workers joined.", brief="2 workers"))
    if result.status == "unknown" and facts.cuda.init.state in ("hung", "timed_out", "crashed"):
        return skip("This torch's workers call the GPU driver, which does not answer.").following("cuda.init")
    return result


@check("rpc.call", "A remote call and an RRef return the right values", after=[start], soft=True)
def call(facts: RpcFacts) -> Result:
    """One worker adds tensors on the other, and fetches a tensor through a remote reference."""
    return judge(facts, "call", "A remote call", passed("A remote call and an RRef gave the right values."))


@check("rpc.autograd", "Distributed autograd gives the right gradients", after=[call], soft=True)
def autograd(facts: RpcFacts) -> Result:
    """Runs a backward pass across both workers and checks the gradient on each. If this passes and the job says
    "requires_grad not set on root", the job's loss is detached from the graph."""
    hint = 'If the job says "requires_grad not set on root", its own loss is detached; the installation is fine.'
    success = passed("The gradients on both workers are right.", hint, brief="remote gradients right")
    return judge(facts, "autograd", "The distributed backward pass", success)


@check(
    "rpc.optimizer",
    "DistributedOptimizer updates a remote parameter",
    needs=[RPC_OPTIMIZER],
    after=[autograd],
    soft=True,
    deep=True,
)
def optimizer(facts: RpcFacts) -> Result:
    """Takes one SGD step on the other worker's parameter and checks its new value."""
    return judge(
        facts, "optimizer", "DistributedOptimizer", passed("The parameter was updated.", brief="optimizer steps")
    )


@check("rpc.shutdown", "The workers shut down cleanly", after=[autograd], soft=True)
def shutdown(facts: RpcFacts) -> Result:
    """A job that hangs here keeps its allocation until the time limit."""
    return judge(facts, "shutdown", "rpc.shutdown", passed("Both workers shut down.")).following("rpc.optimizer")


@check(
    "rpc.interfaces",
    "GLOO_SOCKET_IFNAME and TP_SOCKET_IFNAME name usable interfaces",
    needs=[RENDEZVOUS],
    after=[torch.imports],
    unless=[no_rpc],
    soft=True,
)
def interfaces(facts: RpcFacts) -> Iterator[Result]:
    """gpucheck's own workers use loopback, so the job's settings are validated apart. Gloo takes a list of exact
    names and stops at a bad one. TensorPipe takes one name and falls back to loopback, which works on one node only."""
    results = [result for name in (GLOO, TENSORPIPE) if (result := exact_interface(facts, name))]
    yield from results or [passed("Neither interface variable is set.")]


@check(
    "rpc.rendezvous",
    "The job's own rendezvous address can work",
    needs=[RENDEZVOUS],
    after=[torch.imports],
    unless=[no_rpc],
    soft=True,
)
def rendezvous(facts: RpcFacts) -> Result:
    """MASTER_ADDR resolves, MASTER_PORT is free where rank 0 will bind it, and in a job of several nodes this
    host's own name resolves. Each of these makes init_rpc hang, whatever its timeout says. What is certain to stop
    a distributed job is reported by the network group instead, when that runs."""
    if found := first_problem(facts):
        network_check, result = found
        return result if yields_to_rpc(result) else result.softened().following(network_check)
    address = variables_of(facts).get("MASTER_ADDR")
    return passed(f"MASTER_ADDR={address} resolves." if address else "MASTER_ADDR is not set.")
