"""Whether the job's ranks can find each other. Both the network and the rpc group report these judgements."""

from gpucheck.domains.facts import NetworkFacts
from gpucheck.domains.network.facts import HOST_NAME
from gpucheck.domains.network.interfaces import (
    GLOO,
    TENSORPIPE,
    best_interface,
    name_an_interface,
    several_nodes,
    variables_of,
)
from gpucheck.domains.torch.wheels import pair
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, evidence_from, fail, no_answer, passed, skip, warn
from gpucheck.schedulers import scheduler_of

DEFAULT_PORT = "29500"
FIRST_TO_PICK_A_PORT = (2, 13)  # from this release, torchrun on one node takes any free port
ANOTHER_PORT = "export MASTER_PORT=$((20000 + RANDOM % 9000))"


def only_loopback(addresses: list[str]) -> bool:
    """Link-local addresses, which systemd adds for the node's own name, are of no use to a peer either."""
    near = ("127.", "::ffff:127.", "fe80:")
    return all(address.startswith(near) or address in ("::1", "::", "0.0.0.0") for address in addresses)


def name_the_first_node(facts: NetworkFacts) -> Remedy:
    if first := scheduler_of(facts.job).first_node:
        return Remedy(ENVIRONMENT, "Name the node of rank 0, in the job script:", [f"export MASTER_ADDR={first}"])
    if several_nodes(facts):
        return Remedy(ENVIRONMENT, "Set MASTER_ADDR to an address of rank 0's node that all the nodes can reach.")
    return Remedy(ENVIRONMENT, "Name the node of rank 0. For a job on one node:", ["export MASTER_ADDR=127.0.0.1"])


def master_address(facts: NetworkFacts) -> Result:
    job, address, step = facts.job, variables_of(facts).get("MASTER_ADDR"), facts.rpc.network.master
    if not address:
        return passed("MASTER_ADDR is not set, so there is no address to get wrong.")
    remedy, brief = name_the_first_node(facts), "MASTER_ADDR is wrong"
    if step.broke:
        could_be_a_name = HOST_NAME.fullmatch(address)
        if could_be_a_name and job.kubernetes:
            summary = f"MASTER_ADDR={address} does not resolve yet. torch keeps trying until rank 0's pod is up."
            fix = "If the job does not start, look at that pod and its headless service."
            return warn(
                summary, Remedy(ENVIRONMENT, fix), *evidence_from(step), brief="MASTER_ADDR does not resolve yet"
            )
        # torch keeps trying, and only a batch scheduler's nodes are sure to have their names from the start.
        certain = job.distributed and step.state == "error" and (job.scheduler or not could_be_a_name)
        summary = f"MASTER_ADDR={address} does not resolve, so the ranks would wait for each other until they time out."
        return fail(summary, remedy, *evidence_from(step), brief=brief).softened(not certain)
    if step.value is None:
        return no_answer("Resolving MASTER_ADDR", step, facts.rpc.network)
    found = f"it resolves to {', '.join(step.value.addresses)}"
    # Rank 0 listens on every address, so it does no harm if its own name means loopback to itself alone.
    own_name = address.partition(".")[0] == (facts.fabric.host_name.value or "").partition(".")[0]
    met_already = job.under_torchrun
    if job.nodes > 1 and only_loopback(step.value.addresses) and not met_already and not (own_name and job.rank == 0):
        summary = f"MASTER_ADDR={address} is loopback, so each of {job.nodes} nodes would look for rank 0 on itself."
        # The nodes of an allocation may each run a job of their own.
        spans_nodes = job.rank >= job.local_ranks and job.world_size > job.local_ranks
        return fail(summary, remedy, found, brief=brief).softened(not spans_nodes)
    return passed(f"MASTER_ADDR={address} resolves.", found, brief="MASTER_ADDR resolves")


def master_port(facts: NetworkFacts) -> Result:
    job, port, master = facts.job, variables_of(facts).get("MASTER_PORT"), facts.rpc.network.master.value
    states = facts.fabric.tcp_ports.value or {}
    remedy = Remedy(ENVIRONMENT, "Choose another port in the job script, the same for all ranks:", [ANOTHER_PORT])
    if port is not None and not (port.strip().isdecimal() and len(port) < 9 and int(port) < 65536):
        summary = f"MASTER_PORT={port!r} is not a port number."
        return fail(summary, remedy, brief="MASTER_PORT is wrong").softened(not job.distributed)
    # Under torchrun the agent holds the port by design, and rank 0 may already hold it when another rank looks.
    if job.under_torchrun or job.rank or (variables_of(facts).get("MASTER_ADDR") and not (master and master.local)):
        return skip("This process is not the one that opens the rendezvous port.")
    state = states.get(DEFAULT_PORT if port is None else port)
    if state is None:
        return no_answer("Trying the rendezvous port", facts.fabric.tcp_ports, facts.fabric)
    if port is not None and state != "free":
        why = "is already in use on this node" if state == "taken" else "may be opened only by root"
        summary = f"MASTER_PORT={port} {why}, so rank 0 could not listen on it."
        return fail(summary, remedy, brief=f"port {port} cannot be used").softened(not job.distributed)
    if states.get(DEFAULT_PORT) != "taken":
        return passed(f"Port {port or DEFAULT_PORT} is free.", brief=port and f"port {port} free")
    torch = facts.package("torch")
    if port is None and not several_nodes(facts) and torch and pair(torch.version or "") >= FIRST_TO_PICK_A_PORT:
        note = f"port {DEFAULT_PORT} is taken: this torchrun picks another, but a program that insists on it would fail"
        return passed("MASTER_PORT is not set.", note)
    if port is None and (job.gpus > 1 or job.distributed):
        fix = "Unless the job chooses its own port, set one for torch and torchrun in the job script:"
        remedy = Remedy(ENVIRONMENT, fix, [ANOTHER_PORT, 'export PET_MASTER_PORT="$MASTER_PORT"'])
        summary = f"Port {DEFAULT_PORT}, which torchrun and many programs use by default, is taken on this node."
        return warn(summary, remedy, brief=f"port {DEFAULT_PORT} is taken")
    note = f"port {DEFAULT_PORT} is taken: torchrun without --master-port, or a program that insists on it, would fail"
    return passed(f"Port {port} is free." if port else "MASTER_PORT is not set.", note)


def host_name(facts: NetworkFacts) -> Result:
    step, name = facts.rpc.own_name.addresses, facts.fabric.host_name.value
    subject = f"This node's name, {name}," if name else "This node's name"
    if step.state == "not_run":
        return skip("The node's own name was not looked up: one process on one GPU does not need it.")
    if step.value is None and not step.broke:
        return no_answer("Resolving this node's name", step, facts.rpc.own_name)
    problem = f"resolves to {', '.join(step.value)}" if step.value else "does not resolve"
    if step.value and not (several_nodes(facts) and only_loopback(step.value)):
        return passed(f"{subject} {problem}.", brief="host name resolves")
    if not several_nodes(facts):
        fix = "Give torchrun --local-addr 127.0.0.1, or have the name added to /etc/hosts. For every torchrun:"
        remedy = Remedy(ENVIRONMENT, fix, ["export PET_LOCAL_ADDR=127.0.0.1"])
        if facts.job.under_torchrun or "PET_LOCAL_ADDR" in facts.job.variables:
            return skip(f"{subject} {problem}, but torchrun does without it.")
        summary = f"{subject} {problem}, so the workers of torchrun --standalone may not find each other."
        return warn(summary, remedy, *evidence_from(step), brief="host name does not resolve")
    unset = [variable for variable in (GLOO, TENSORPIPE) if not variables_of(facts).get(variable)]
    if not unset:
        return skip(f"{subject} {problem}, but Gloo and TensorPipe have been given an interface instead.")
    remedy = name_an_interface(facts, *unset)
    if not best_interface(facts):
        remedy = Remedy(ENVIRONMENT, "No interface leads out of this node. Give its container the host's network.")
    summary = f"{subject} {problem}, so Gloo and TensorPipe would listen on loopback, out of the other nodes' reach."
    lasting_cure = "cluster staff can mend this for everyone in /etc/hosts or DNS"
    return fail(summary, remedy, *evidence_from(step), lasting_cure, brief=f"host name {problem}").softened()


JUDGES = {"network.master": master_address, "network.port": master_port, "network.hostname": host_name}


def first_problem(facts: NetworkFacts) -> tuple[str, Result] | None:
    """The one that rpc.rendezvous reports, and the network check that sees it too."""
    results = ((check_id, judge(facts)) for check_id, judge in JUDGES.items())
    return next((pair for pair in results if pair[1].status in ("fail", "unknown")), None)


def yields_to_rpc(result: Result) -> bool:
    """Which group reports a problem that both see. Each pointing at the other would lose it."""
    return result.soft or result.status == "unknown"
