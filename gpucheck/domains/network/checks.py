"""What a job of several processes needs of the network. None of it needs torch, and nothing is sent."""

from collections.abc import Iterator

from gpucheck.domains.facts import NetworkFacts
from gpucheck.domains.host.probes import LIMITS
from gpucheck.domains.network.facts import Port
from gpucheck.domains.network.fast_ports import WAITING_STATES, Card, gigabits, lost_ports, main_cards, slow_ports
from gpucheck.domains.network.interfaces import (
    GLOO,
    NCCL_VERBS,
    TENSORPIPE,
    chosen_ports,
    exact_interface,
    nccl_interface,
    nccl_setting,
    several_nodes,
    verbs_disabled,
)
from gpucheck.domains.network.probes import FABRIC, OWN_NAME, RENDEZVOUS
from gpucheck.domains.network.rendezvous import JUDGES, first_problem, yields_to_rpc
from gpucheck.engine.check import check
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, ask_staff, fail, no_answer, passed, skip, warn
from gpucheck.wording import count, listed, quote

SLOW = "traffic between nodes will go over ordinary sockets, many times slower"


def or_its_cause(result: Result, *causes: str) -> Result:
    """A Python that never starts leaves no time to look at the network."""
    return result.following(*causes, *["job.python"] * (result.status == "unknown"))


def shared_with_rpc(facts: NetworkFacts, check_id: str) -> Result:
    result = JUDGES[check_id](facts)
    same_problem = first_problem(facts) == (check_id, result)
    return or_its_cause(result, "rpc.rendezvous") if same_problem and yields_to_rpc(result) else or_its_cause(result)


@check(
    "network.hostname",
    "This node's own name resolves to an address that others can reach",
    needs=[OWN_NAME, RENDEZVOUS],
)
def hostname(facts: NetworkFacts) -> Result:
    """Gloo and TensorPipe listen on the address of the node's name, unless they are given an interface. Loopback,
    such as Debian's 127.0.1.1, is a problem only across nodes. Not looked up for one process on one GPU."""
    return shared_with_rpc(facts, "network.hostname")


@check("network.master", "MASTER_ADDR resolves, and not to loopback in a job of several nodes", needs=[RENDEZVOUS])
def master(facts: NetworkFacts) -> Result:
    """Looks the name up, for ten seconds in a job of several ranks, and does not connect. Fails there under a batch
    scheduler, or if it cannot be a host's name. Where the name may yet appear, as in Kubernetes, or the variable may
    be a leftover, it is a warning, which rpc.rendezvous gives if that runs."""
    return shared_with_rpc(facts, "network.master")


@check(
    "network.port",
    "MASTER_PORT is free where rank 0 will open it",
    needs=[RENDEZVOUS],
    reproduced_by=lambda facts: [RENDEZVOUS, FABRIC],
)
def port(facts: NetworkFacts) -> Result:
    """Binds the port for an instant without listening, on rank 0 only, and not inside torchrun, which holds it
    already. A job of several GPUs that sets no port is warned when 29500, the usual default, is taken, unless it has
    one node and a torchrun that picks a free port."""
    return shared_with_rpc(facts, "network.port")


@check("network.interfaces", "NCCL_, GLOO_ and TP_SOCKET_IFNAME match an interface", needs=[FABRIC, RENDEZVOUS])
def interfaces(facts: NetworkFacts) -> Iterator[Result]:
    """NCCL takes prefixes, = for whole names and ^ to exclude, also from ~/.nccl.conf and /etc/nccl.conf. Gloo
    takes a list of whole names, and TensorPipe one; rpc.interfaces reports those two if it runs. Across nodes,
    loopback does not count."""
    results = [or_its_cause(result) for result in [nccl_interface(facts)] if result]
    for variable in (GLOO, TENSORPIPE):
        result = exact_interface(facts, variable)
        if result and result.status == "warn" and facts.rpc.leader.start.state != "not_run":
            results.append(skip(f"{variable} is left to rpc.interfaces."))
        elif result:
            results.append(or_its_cause(result, "rpc.interfaces"))
    yield from results or [passed("No variable names an interface.", brief="no interface is forced")]


def described(ports: list[Port]) -> list[str]:
    return [f"{one.device}:{one.number} {one.kind} {one.state}" + f", {one.rate}" * bool(one.rate) for one in ports]


def named_ports_that_are_down(facts: NetworkFacts, chosen: list[Port]) -> list[Port]:
    """A port that is down is usually just not cabled. These are known to be meant for use."""
    choice = nccl_setting(facts, "NCCL_IB_HCA")
    named = {name for name, _ in choice.entries} if choice and not choice.value.startswith("^") else set()
    alive = {one.device for one in chosen if one.up}
    return [one for one in chosen if one.device not in alive and (one.device in named or one.kind == "Slingshot")]


def why_unused(facts: NetworkFacts, ports: list[Port], chosen: list[Port]) -> tuple[str, Remedy] | None:
    """Why the job can use no port at all. None if the node is simply built that way."""
    up = [one for one in ports if one.up and one.kind in NCCL_VERBS]
    choice, disabled = nccl_setting(facts, "NCCL_IB_HCA"), verbs_disabled(facts)
    if disabled:
        # Many plain Ethernet cards offer RoCE that the switches do not carry, and the site knows its own fabric.
        if disabled.file == "/etc/nccl.conf" or not any(one.kind == "InfiniBand" for one in up):
            return None
        remedy = Remedy(ENVIRONMENT, "Unless you need this to avoid a fault:", ["export NCCL_IB_DISABLE=0"])
        return f"{disabled} turns InfiniBand off", remedy
    if any(one.up for one in chosen):
        if facts.target.via or facts.host.limits.container.value:
            remedy = Remedy(ENVIRONMENT, "Pass /dev/infiniband (Slingshot: /dev/cxi*) into the container.")
        else:
            remedy = ask_staff("check this one's /dev/infiniband or /dev/cxi files")
        return "The fabric is up, but this job cannot open its device files", remedy
    if choice and up:
        best = [one for one in up if one.kind == "InfiniBand"] or up
        names = "=" + ",".join(dict.fromkeys(one.device for one in best))
        remedy = Remedy(ENVIRONMENT, "Name ports that are up, such as:", [f"export NCCL_IB_HCA={quote(names)}"])
        return f"{choice} matches no port that is up", remedy
    if down := [one for one in chosen if one.kind != "RoCE" or choice]:
        return f"No {down[0].kind} port is up", ask_staff("check this one's links")
    return None


def uneven_ports(facts: NetworkFacts, chosen: list[Port], cards: list[Card]) -> tuple[str, str] | None:
    """Say which ports fall short of the node's others, as a clause and in brief."""

    def names(ports: list[Port]) -> str:
        return listed(list(dict.fromkeys(port.device for port in ports)))

    if lost := named_ports_that_are_down(facts, chosen) + lost_ports(cards):
        state = "stuck in INIT" if all(port.state.startswith(WAITING_STATES) for port in lost) else "down"
        return f"The link of {names(lost)} is {state}", f"{names(lost)} {state}"
    if slow := slow_ports(cards):
        return f"The link of {names(slow)} is slower than the node's others", f"{names(slow)} slow"
    return None


@check("network.fabric", "InfiniBand, RoCE, EFA or Slingshot ports are up", needs=[FABRIC, LIMITS])
def fabric(facts: NetworkFacts) -> Result:
    """Warns when some of the node's like fast ports are down, stuck in INIT or slower than the rest, and when a job of
    several nodes cannot use the fabric at all: every port is down, NCCL_IB_HCA or NCCL_IB_DISABLE rules it out, or a
    container lacks its device files. Management ports and uncabled second ports do not count, and a scheduler's job
    on one node is not warned. No traffic is sent."""
    ports = facts.fabric.ports.value
    if ports is None:
        return or_its_cause(no_answer("Reading the fabric's ports", facts.fabric.ports, facts.fabric))
    chosen, evidence = chosen_ports(facts), described(sorted(ports, key=lambda one: one.up))[:12]
    usable = [one for one in chosen if one.up and one.accessible]
    net = nccl_setting(facts, "NCCL_NET")
    if net and net.value.lower() == "ib" and not any(one.kind in NCCL_VERBS for one in usable):
        fallback = Remedy(ENVIRONMENT, "Use a node that has one, or settle for sockets:", ["export NCCL_NET=Socket"])
        summary = f"{net} demands an InfiniBand or RoCE port, and this job can use none, so NCCL cannot start."
        certain = facts.job.gpus and facts.job.distributed
        return fail(summary, fallback, *evidence, brief="NCCL_NET cannot be met").softened(not certain)
    needed = several_nodes(facts) and facts.job.gpus
    # Outside a job, it is the node itself that is being checked.
    matters = needed or (facts.job.gpus and (facts.job.passive or not facts.job.scheduler))
    cards, check_links = main_cards(chosen), ask_staff("check this one's links")
    main = [port for card in cards for port in card]
    all_down = main and main[0].kind != "RoCE" and not any(port.up for port in main)
    if all_down and ((needed and usable) or (matters and not needed and len(cards) > 1)):
        which = f" of its {len(cards)} like cards" if any(port.kind == main[0].kind for port in usable) else ""
        summary = f"No {main[0].kind} port{which} is up, so traffic between nodes will be many times slower."
        return warn(summary, check_links, *evidence, brief=f"{main[0].kind} is down")
    in_use = usable or any(port.was_up for port in main if port.kind == "RoCE")
    if matters and in_use and (uneven := uneven_ports(facts, chosen, cards)):
        summary = f"{uneven[0]}, so traffic between nodes will be slower, or fail."
        return warn(summary, check_links, *evidence, brief=uneven[1])
    if usable and not all_down:
        fast = [port for port in usable if port in main] or usable
        kinds = listed(list(dict.fromkeys(one.kind for one in fast)))
        rate = f" at {gigabits(fast[0]):g} Gb/s" if len(set(map(gigabits, fast))) == 1 and gigabits(fast[0]) else ""
        return passed(f"{kinds}: {count(len(fast), 'port')} up{rate}.", *evidence, brief=f"{kinds} up")
    if needed and not (net and net.value.lower() == "socket") and (found := why_unused(facts, ports, chosen)):
        return warn(f"{found[0]}, so {SLOW}.", found[1], *evidence, brief="the fast fabric is not usable")
    if not ports:
        return skip("This node has no InfiniBand, RoCE, EFA or Slingshot adapter.")
    return Result("skip", "No fast port is usable, and nothing shows that this job counts on one.", evidence)
