"""Judges the connections and the all-reduce across nodes."""

import re
from collections.abc import Collection, Iterator, Mapping

from gpucheck.domains.cluster.comparison import some
from gpucheck.domains.cluster.findings import ALL_REDUCE, REACH, TRANSPORT, passed, problem, skipped
from gpucheck.domains.cluster.traits import Traits
from gpucheck.launch.cluster.exchange import Attempt, Outcome
from gpucheck.report.model import Finding, Owner, Status, Traffic
from gpucheck.schedulers import option_hint
from gpucheck.wording import count, listed

# Seconds that a wait must have lasted to be called a hang: with every node, and in a pair while other pairs work.
SURE_HANG, SURE_HANG_IN_GLOO_PAIR = 30.0, 5.0
NAMES = {"nccl": "NCCL", "gloo": "Gloo"}
NO_ROOM = re.compile(r"out of memory|OUT_OF_MEMORY|busy or unavailable|DEVICE_UNAVAILABLE")
LONGER = "Run again with a longer --timeout, to tell a hang from a slow start."
MEND_NETWORK = "Use other nodes, and ask cluster staff to check this one's network and firewall."
SOCKETS_ON_PURPOSE = {"NCCL_IB_DISABLE": "1", "NCCL_NET": "socket", "NCCL_NET_PLUGIN": "none"}
PLUGINS = {"EFA", "Slingshot"}


def broken_connections(outcome: Outcome, node: str | None = None) -> list[str]:
    failed = ((pair, error) for pair, error in outcome.connections.items() if error and node in (None, *pair))
    return [f"{one} to {other}: {error}" for (one, other), error in failed][:4]


def judge_reach(outcome: Outcome) -> Iterator[Finding]:
    for node in outcome.cut_off:
        summary = "The node is cut off: the other nodes can connect to each other, but not with it."
        yield problem(REACH, "fail", "site", node, summary, MEND_NETWORK, broken_connections(outcome, node))
    broken = broken_connections(outcome)
    if outcome.divided:
        nodes = list(dict.fromkeys(node for pair, error in outcome.connections.items() if error for node in pair))
        summary = f"{some(nodes)} cannot connect to each other by host name, and neither side is the odd one."
        fix = (
            "Ask cluster staff to check the names and the firewall between them. If the job meets over another"
            f" network, add --skip {ALL_REDUCE}."
        )
        yield problem(REACH, "fail", "site", None, summary, fix, broken)
    elif broken and not outcome.cut_off:
        fix = "If the job hangs as it starts, ask cluster staff to check the network between these nodes."
        yield problem(REACH, "warn", "site", None, "Some connections between the nodes fail.", fix, broken)
    elif outcome.connections and not broken:
        yield passed(REACH, f"All {len(outcome.connections)} connections that were tried between the nodes worked.")


def evidence_of(attempt: Attempt) -> list[str]:
    doing = {"device": "starting", "join": "at the rendezvous", "reduce": "in the first sum", "speed": "in a later sum"}
    seen: dict[str, list[str]] = {}
    for node in (node for node, reply in attempt.replies.items() if reply is None):
        seen.setdefault("it stopped answering", []).append(node)
    for node, name, step in attempt.troubles:
        said = "no progress" if step.stuck else step.message.partition("\n")[0][:300] or "no answer"
        seen.setdefault(f"{doing[name]}: {said}", []).append(node)
    warnings = (line for reply in attempt.replies.values() if reply for line in reply.nccl.warnings)
    lines = [f"{some(list(dict.fromkeys(nodes)))}: {said}" for said, nodes in seen.items()]
    return [*lines[:4], *list(dict.fromkeys(warnings))[:2]]


def how_it_broke(attempt: Attempt, sure_after: float) -> str | None:
    """None if it may only have been slow."""
    states = {step.state for _, _, step in attempt.troubles}
    for state, how in (("wrong", "gives a wrong sum"), ("crashed", "crashes"), ("error", "fails")):
        if state in states:
            return how
    return "hangs" if attempt.limit >= sure_after else None


def lacked_room(attempt: Attempt) -> bool:
    return any(step.state == "killed" or NO_ROOM.search(step.message) for _, _, step in attempt.troubles)


def blame(node: str | None, attempt: Attempt, backend: str, odd_setup: Collection[str]) -> Finding:
    evidence, name = evidence_of(attempt), NAMES[backend]
    how = how_it_broke(attempt, SURE_HANG_IN_GLOO_PAIR if node and backend == "gloo" else SURE_HANG)
    if lacked_room(attempt):
        option = option_hint("memory")
        fix = f"Run again when nothing else uses the GPUs, and with more host memory{option} if a rank was killed."
        return problem(ALL_REDUCE, "unknown", None, node, "The all-reduce had no room to run.", fix, evidence)
    if how is None:
        summary = "The all-reduce had not finished in its share of --timeout."
        return problem(ALL_REDUCE, "unknown", None, node, summary, LONGER, evidence)
    owner: Owner = "site"
    if node is None:
        summary = f"The {name} all-reduce {how}, and no one node was found to be the cause."
        fix = "Use other nodes, and ask cluster staff to test the network and the GPUs of these."
        if "wrong" not in how:
            variable = f"{backend.upper()}_SOCKET_IFNAME"
            fix = f"Set {variable} to the interface that joins the nodes. If that does not help, tell cluster staff."
            owner = "environment"
    else:
        dropped_out = node in attempt.dropouts
        summary = f"The node dropped out of the {name} all-reduce."
        summary = summary if dropped_out else f"The {name} all-reduce {how} with this node, and works between others."
        fix = "Use other nodes, and ask cluster staff to check this one's network adapters and GPUs."
        if node in odd_setup:
            owner, fix = "environment", "Its software or settings differ from the other nodes'. Make them the same."
    return problem(ALL_REDUCE, "fail", owner, node, summary, fix, evidence)


def traffic_of(outcome: Outcome) -> Traffic | None:
    if not (outcome.last and outcome.last.ok):
        return None
    replies = [reply for reply in outcome.last.replies.values() if reply]
    speeds = [rank.speed.value for reply in replies for rank in reply.ranks if rank.speed.value]
    used = {name for reply in replies for name in reply.nccl.transports if name.startswith(("NET", "COLLNET"))}
    local = {name for reply in replies for name in reply.nccl.transports}  # NVLink can span nodes
    return Traffic(
        backend=outcome.backend,
        nodes=list(outcome.last.replies),
        ranks=len(speeds),
        transports=["TCP"] if outcome.backend == "gloo" else sorted(used or local),
        bytes=speeds[0].bytes,
        bandwidth=round(min(speed.bandwidth for speed in speeds)),
    )


def rate(bytes_a_second: float) -> str:
    return f"{bytes_a_second / 1e9:.1f} GB/s" if bytes_a_second >= 1e9 else f"{bytes_a_second / 1e6:.0f} MB/s"


def judge_absent(outcome: Outcome) -> Iterator[Finding]:
    for node, ready in outcome.absent.items():
        status: Status = "fail" if ready.broke and outcome.connections else "unknown"
        fix = "It passed its own check just before. Use other nodes, and tell cluster staff." if ready.broke else LONGER
        summary = "The node did not join the all-reduce."
        yield problem(ALL_REDUCE, status, "site", node, summary, fix, [(ready.trouble or "")[:300]])


def judge_all_reduce(outcome: Outcome, nodes: int, odd_setup: Collection[str]) -> Iterator[Finding]:
    name = NAMES[outcome.backend]
    yield from judge_absent(outcome)
    for node, attempt in outcome.culprits.items():
        yield blame(node, attempt, outcome.backend, odd_setup)
    if traffic := traffic_of(outcome):
        extent = f"{len(traffic.nodes)} of {nodes} nodes" if len(traffic.nodes) < nodes else f"{nodes} nodes"
        over = listed(traffic.transports) or "a transport that NCCL did not log"
        summary = f"The sum is right on {extent}: {name} over {over}, {rate(traffic.bandwidth)}."
        yield passed(ALL_REDUCE, summary, f"{count(traffic.ranks, 'rank')}, {traffic.bytes >> 20} MiB, bus bandwidth")
    elif outcome.last:
        yield blame(None, outcome.last, outcome.backend, odd_setup)
    elif outcome.divided:
        yield skipped(ALL_REDUCE, f"Not tried: see {REACH}.", REACH)
    elif outcome.cannot_sum:
        yield skipped(ALL_REDUCE, next(iter(outcome.cannot_sum.values())))
    elif not (outcome.absent or outcome.culprits):
        yield problem(ALL_REDUCE, "unknown", None, None, "No time was left for the all-reduce.", LONGER)


def fallback_remedy(traits: Traits, is_alone: bool) -> tuple[Owner, str, list[str]]:
    settings = traits.variables or {}
    if chosen := [name for name, value in SOCKETS_ON_PURPOSE.items() if settings.get(name, "").lower() == value]:
        return "environment", "These settings keep NCCL off it. Also look in nccl.conf:", [f"unset {' '.join(chosen)}"]
    if is_alone:
        return "site", "Other nodes use it. Ask cluster staff to check this node's adapters and their libraries.", []
    if PLUGINS & set(traits.fabrics):
        return "environment", "NCCL needs the aws-ofi-nccl plugin for it: load the site's module, or mount it.", []
    fix = "NCCL needs libibverbs and /dev/infiniband, in a container too, and NCCL_IB_HCA must match the adapters."
    return "environment", fix, []


def judge_transport(outcome: Outcome, nodes: Mapping[str, Traits]) -> Iterator[Finding]:
    traffic = traffic_of(outcome)
    if not (traffic and outcome.last and traffic.backend == "nccl" and traffic.transports):
        return
    replies = outcome.last.replies.items()
    on_sockets = [node for node, reply in replies if reply and "NET/Socket" in reply.nccl.transports]
    # A node without the fabric may be what keeps all the others off it.
    fallen = [node for node in on_sockets if nodes[node].fabrics]
    lacking = [node for node in on_sockets if not nodes[node].fabrics]
    for node in fallen:
        owner, fix, commands = fallback_remedy(nodes[node], 2 * len(on_sockets) < len(traffic.nodes))
        summary = f"NCCL uses TCP sockets beside {listed(nodes[node].fabrics)}: the job can be 20 times slower."
        evidence = [f"{rate(traffic.bandwidth)} on the bus"]
        evidence += [f"no fast fabric is up on {some(lacking)}"] if lacking else []
        yield problem(TRANSPORT, "warn", owner, node, summary, fix, evidence, commands)
    if not fallen:
        beside = "; no faster fabric was found" if on_sockets else ""
        yield passed(TRANSPORT, f"NCCL used {listed(traffic.transports)}{beside}.")


def judge(outcome: Outcome, nodes: Mapping[str, Traits], size: int, odd_setup: Collection[str]) -> list[Finding]:
    """`size` counts all the job's nodes. A fault on one in `odd_setup` may be the user's."""
    return [*judge_reach(outcome), *judge_all_reduce(outcome, size, odd_setup), *judge_transport(outcome, nodes)]
