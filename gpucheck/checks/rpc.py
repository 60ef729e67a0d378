"""torch RPC and distributed autograd between two real workers. The job may never use them, so faults are softened."""

from collections.abc import Iterator
from typing import Any

from gpucheck.checks import torch
from gpucheck.checks.advice.common import tell_staff
from gpucheck.checks.base import (
    CODE,
    ENVIRONMENT,
    SITE,
    Remedy,
    Result,
    check,
    fail,
    no_answer,
    passed,
    seen,
    skip,
    warn,
)
from gpucheck.facts import Facts, Probe
from gpucheck.facts.frameworks import RpcWorker
from gpucheck.facts.step import Step
from gpucheck.wording import listed, quote

FEW_OPEN_FILES = 256


def no_rpc(facts: Facts) -> Result | None:
    build = facts.torch.imported.build.value
    return torch.absent(facts) or (
        skip("This torch is built without RPC.", "not in this torch build") if build and not build.has_rpc else None
    )


def named_cause(facts: Facts, step: Step[Any]) -> tuple[str, Remedy]:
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


def judge(facts: Facts, name: str, doing: str, success: Result) -> Result:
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
        reason, remedy = "this torch calls the GPU driver even for CPU workers", tell_staff("check this one's driver")
    summary = f"{doing} {how}" + (f": {reason}." if reason else ".")
    return fail(summary, remedy, *seen(step, worker)).softened(step.state != "wrong")


@check(
    "rpc.start",
    "Two RPC workers find each other",
    needs=[Probe.RPC, Probe.NETWORK],
    after=[torch.imports],
    unless=no_rpc,
    soft=True,
)
def start(facts: Facts) -> Result:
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
def call(facts: Facts) -> Result:
    """One worker adds tensors on the other, and fetches a tensor through a remote reference."""
    return judge(facts, "call", "A remote call", passed("A remote call and an RRef gave the right values."))


@check("rpc.autograd", "Distributed autograd gives the right gradients", after=[call], soft=True)
def autograd(facts: Facts) -> Result:
    """Runs a backward pass across both workers and checks the gradient on each. If this passes and the job says
    "requires_grad not set on root", the job's loss is detached from the graph."""
    hint = 'If the job says "requires_grad not set on root", its own loss is detached; the installation is fine.'
    success = passed("The gradients on both workers are right.", hint, brief="remote gradients right")
    return judge(facts, "autograd", "The distributed backward pass", success)


@check(
    "rpc.optimizer",
    "DistributedOptimizer updates a remote parameter",
    needs=[Probe.RPC_OPTIMIZER],
    after=[autograd],
    soft=True,
    deep=True,
)
def optimizer(facts: Facts) -> Result:
    """Takes one SGD step on the other worker's parameter and checks its new value."""
    return judge(
        facts, "optimizer", "DistributedOptimizer", passed("The parameter was updated.", brief="optimizer steps")
    )


@check("rpc.shutdown", "The workers shut down cleanly", after=[autograd], soft=True)
def shutdown(facts: Facts) -> Result:
    """A job that hangs here keeps its allocation until the time limit."""
    return judge(facts, "shutdown", "rpc.shutdown", passed("Both workers shut down.")).following("rpc.optimizer")


@check(
    "rpc.interfaces",
    "GLOO_SOCKET_IFNAME and TP_SOCKET_IFNAME name usable interfaces",
    needs=[Probe.NETWORK],
    after=[torch.imports],
    unless=no_rpc,
    soft=True,
)
def interfaces(facts: Facts) -> Iterator[Result]:
    """gpucheck's own workers use loopback, so the job's settings are validated apart. Gloo takes a list of exact
    names and stops at a bad one. TensorPipe takes one name and falls back to loopback, which works on one node only."""
    step = facts.rpc.network.interfaces
    chosen = {
        name: value for name in ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME") if (value := facts.job.variables.get(name))
    }
    if not chosen:
        yield passed("Neither interface variable is set.")
    elif step.value is None:
        yield no_answer("Listing the network interfaces", step, facts.rpc.network)
    else:
        usable = [interface.name for interface in step.value if interface.up and interface.has_address]
        for name, value in chosen.items():
            yield judge_interface(name, value, usable, facts.job.nodes)


def judge_interface(variable: str, value: str, usable: list[str], nodes: int) -> Result:
    is_gloo = variable.startswith("GLOO")
    bad = [name for name in (value.split(",") if is_gloo else [value]) if name not in usable]
    best = next((name for name in usable if name != "lo"), None)
    fix = (
        "Name an interface that reaches the job's other nodes, such as:"
        if best
        else "Only loopback is up. For one node:"
    )
    remedy = Remedy(ENVIRONMENT, fix, [f"export {variable}={quote(best or 'lo')}"])
    if not bad and value == "lo" and nodes > 1:
        return fail(f"{variable} is loopback, which cannot reach the job's other nodes.", remedy).softened()
    if not bad:
        return passed(f"{variable}={value} is up and has an address.")
    problem = f"{variable} names {listed([repr(name) for name in bad])}, which is not up with an address on this node"
    evidence = f"usable interfaces: {', '.join(usable) or 'none'}"
    if is_gloo:
        return fail(
            f'{problem}: Gloo will stop with "Unable to find address for".',
            remedy,
            evidence,
            brief=f"{variable} is wrong",
        ).softened()
    summary = f"{problem}: TensorPipe will fall back to loopback, which works on one node only."
    return (fail if nodes > 1 else warn)(summary, remedy, evidence, brief=f"{variable} is wrong").softened()


@check(
    "rpc.rendezvous",
    "The job's own rendezvous address can work",
    needs=[Probe.NETWORK],
    after=[torch.imports],
    unless=no_rpc,
    soft=True,
)
def rendezvous(facts: Facts) -> Result:
    """MASTER_ADDR resolves, MASTER_PORT is free where rank 0 will bind it, and in a job of several nodes this
    host's own name resolves. Each of these makes init_rpc hang, whatever its timeout says."""
    variables, master = facts.job.variables, facts.rpc.network.master
    address, port = variables.get("MASTER_ADDR"), variables.get("MASTER_PORT")
    if port is not None and not (port.strip().isdecimal() and len(port) < 9 and int(port) < 65536):
        remedy = Remedy(ENVIRONMENT, "Use a number from 1024 to 65535:", ["export MASTER_PORT=29500"])
        return fail(f"MASTER_PORT={port!r} is not a port number.", remedy).softened()
    if master.broke:
        first_node = 'export MASTER_ADDR="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)"'
        command = first_node if facts.job.scheduler == "slurm" else "export MASTER_ADDR=127.0.0.1  # for one node"
        remedy = Remedy(ENVIRONMENT, "Name the node of rank 0:", [command])
        return fail(
            f"MASTER_ADDR={address} does not resolve, so init_rpc would hang.", remedy, *seen(master)
        ).softened()
    if address and master.value is None:
        return no_answer("Resolving MASTER_ADDR", master, facts.rpc.network)
    # Under torchrun the agent holds the port by design, and rank 0 may already hold it when another rank looks.
    will_bind = (
        "TORCHELASTIC_RUN_ID" not in variables and variables.get("RANK", variables.get("SLURM_PROCID", "0")) == "0"
    )
    if master.value and master.value.local and master.value.port_in_use and will_bind:
        remedy = Remedy(
            ENVIRONMENT,
            "Choose another port, the same for all ranks:",
            ["export MASTER_PORT=$((20000 + RANDOM % 10000))"],
        )
        return fail(
            f"MASTER_PORT={port} is already in use on this node, so init_rpc would hang or fail.", remedy
        ).softened()
    own = facts.rpc.own_name.addresses
    if own.broke and not all(name in variables for name in ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")):
        remedy = Remedy(
            SITE, "Set GLOO_SOCKET_IFNAME and TP_SOCKET_IFNAME, and ask cluster staff to mend name resolution."
        )
        summary = (
            "This node's own name does not resolve, so RPC would fall back to loopback, out of the other nodes' reach."
        )
        return fail(summary, remedy, *seen(own)).softened()
    return passed(
        f"MASTER_ADDR={address} resolves."
        if address
        else "MASTER_ADDR is not set, so there is no address to get wrong."
    )
