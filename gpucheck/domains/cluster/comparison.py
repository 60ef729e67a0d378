"""Finds the odd ones out. A difference is a warning unless it is certain to break the job, and a tie has no odd one."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpucheck.domains.cluster.findings import CLOCK, SPEED, passed, problem, skipped
from gpucheck.domains.cluster.traits import NOT_INSTALLED, Traits
from gpucheck.report.model import Finding, Owner, Status
from gpucheck.schedulers import option_hint
from gpucheck.wording import count, listed

MOST_SKEW = 5.0  # seconds; far above what the way back through srun adds
LEAST_SPEED = 0.8  # of the median node's
MOST_NAMED = 4
VARIABLES, UNSET = "cluster.nccl_variables", "unset"
ONE_ENVIRONMENT = (
    "Use one environment, on a file system that every node mounts, and name it with --python."
    " If it is one already, ask cluster staff to compare the nodes' mounts and images."
)


@dataclass(frozen=True)
class Aspect:
    noun: str
    brief: str
    owner: Owner
    fix: str


ASPECTS = {
    "cluster.driver": Aspect(
        "The driver",
        "driver {}",
        "site",
        "Mixed drivers usually work. If the job fails only here, exclude the node and ask cluster staff to update it.",
    ),
    "cluster.gpu_model": Aspect(
        "The GPU model",
        "{}",
        "environment",
        f"The slowest and smallest GPU limits every rank. Request one model{option_hint('gpu_model')}.",
    ),
    "cluster.gpu_count": Aspect(
        "The number of GPUs",
        "{} a node",
        "environment",
        f"Most launchers start as many ranks on every node. Request GPUs by the node{option_hint('gpus_per_node')}.",
    ),
    "cluster.python": Aspect("Python", "Python {}", "environment", ONE_ENVIRONMENT),
    "cluster.torch": Aspect("torch", "torch {}", "environment", ONE_ENVIRONMENT),
    "cluster.nccl": Aspect(
        "NCCL",
        "NCCL {}",
        "environment",
        "NCCL cannot talk to another version of itself. Use one environment with the same NCCL on every node, and look"
        " for a node's own copy in LD_LIBRARY_PATH or LD_PRELOAD.",
    ),
    "cluster.cudnn": Aspect(
        "cuDNN",
        "cuDNN {}",
        "environment",
        "Results and speed can differ between the ranks. Look for a node's own copy in LD_LIBRARY_PATH or LD_PRELOAD.",
    ),
}


def by_value(values: Mapping[str, str]) -> dict[str, list[str]]:
    """The commonest first."""
    nodes: dict[str, list[str]] = {}
    for node, value in values.items():
        nodes.setdefault(value, []).append(node)
    return dict(sorted(nodes.items(), key=lambda pair: -len(pair[1])))


def usual(kinds: dict[str, list[str]]) -> str | None:
    sizes = [len(nodes) for nodes in kinds.values()]
    return next(iter(kinds)) if len(sizes) == 1 or sizes[0] > sizes[1] else None


def some(nodes: list[str]) -> str:
    """Whole names, which a public bundle can replace."""
    more = len(nodes) - MOST_NAMED
    return listed([*nodes[:MOST_NAMED], f"{more} more"] if more > 0 else nodes)


def differences(noun: str, kinds: dict[str, list[str]]) -> Iterator[tuple[str | None, str, list[str]]]:
    """The node, a summary and evidence."""
    common = usual(kinds)
    if common is None:
        evidence = [f"{value} on {some(nodes)}" for value, nodes in kinds.items()]
        yield None, f"{noun} differs between the nodes, and no one kind is the commonest.", evidence
        return
    for value, nodes in list(kinds.items())[1:]:
        summary = f"{noun} is {value} here, and {common} on {count(len(kinds[common]), 'other node')}."
        yield from ((node, summary, []) for node in nodes)


def breaks_the_job(check_id: str, kinds: dict[str, list[str]], uses_nccl: bool) -> bool:
    if check_id == "cluster.torch":  # a torch that is only on a few nodes may be no part of the job
        return NOT_INSTALLED in kinds and usual(kinds) not in (None, NOT_INSTALLED)
    return check_id == "cluster.nccl" and uses_nccl


def compare_aspect(check_id: str, nodes: Mapping[str, Traits]) -> Iterator[Finding]:
    aspect = ASPECTS[check_id]
    # A GPU that has failed is reported once, by its node.
    eligible = {name: one for name, one in nodes.items() if not (one.gpu_failed and "gpu_" in check_id)}
    values = {name: one.values[check_id] for name, one in eligible.items() if check_id in one.values}
    kinds = by_value(values)
    if len(values) < 2 or list(kinds) == [NOT_INSTALLED]:
        yield skipped(check_id, f"{aspect.noun} is known on fewer than two nodes.")
    elif len(kinds) == 1:
        (value,) = kinds
        brief = aspect.brief.format(count(int(value), "GPU") if check_id == "cluster.gpu_count" else value)
        yield passed(check_id, f"{aspect.noun} is {value} on {len(values)} nodes.", brief=brief)
    else:
        fatal = breaks_the_job(check_id, kinds, any(one.needs_gpus for one in nodes.values()))
        for node, summary, evidence in differences(aspect.noun, kinds):
            spared = check_id == "cluster.torch" and values.get(node or "") != NOT_INSTALLED
            status: Status = "fail" if fatal and not spared else "warn"
            if check_id == "cluster.gpu_count" and node and nodes[node].granted_gpus != nodes[node].visible_gpus:
                fix = "If the node is built like the others, ask cluster staff to look for the GPUs that differ."
                yield problem(check_id, status, "site", node, summary, fix)
            else:
                yield problem(check_id, status, aspect.owner, node, summary, aspect.fix, evidence)


def compare_variables(nodes: Mapping[str, Traits]) -> Iterator[Finding]:
    known = {node: one.variables for node, one in nodes.items() if one.variables is not None}
    if len(known) < 2:
        yield skipped(VARIABLES, "NCCL's settings are known on fewer than two nodes.")
        return
    odd: dict[str | None, list[str]] = {}
    names = sorted({name for variables in known.values() for name in variables})
    for name in names:
        kinds = by_value({node: f"'{found[name]}'" if name in found else UNSET for node, found in known.items()})
        for node, summary, evidence in differences(name, kinds):
            odd.setdefault(node, []).extend([f"{name} is {line}" for line in evidence] or [summary])
    fix = (
        "Ranks that choose differently can hang. Unless the nodes' adapters really differ, set the same values in the"
        " job script, which outranks a node's /etc/nccl.conf."
    )
    for node, evidence in odd.items():
        summary = f"NCCL's settings differ {'from those of the other' if node else 'between the'} nodes."
        yield problem(VARIABLES, "warn", "environment", node, summary, fix, evidence)
    if not odd:
        brief = count(len(names), "NCCL setting") if names else None
        yield passed(VARIABLES, f"NCCL's settings are the same on {len(known)} nodes.", brief=brief)


def compare_clocks(offsets: Mapping[str, float]) -> Iterator[Finding]:
    """`offsets` are the seconds by which each node's clock is ahead of any one clock."""
    if len(offsets) < 2:
        yield skipped(CLOCK, "The clocks of fewer than two nodes were read: only `gpucheck cluster` reads them.")
        return
    middle = statistics.median(offsets.values())
    odd = {node: offset - middle for node, offset in offsets.items() if abs(offset - middle) > MOST_SKEW}
    spread = max(offsets.values()) - min(offsets.values())
    fix = "Timeouts, credentials and file times suffer. Ask cluster staff to check the time service."
    if 2 * len(odd) >= len(offsets) or (len(offsets) == 2 and spread > MOST_SKEW):
        yield problem(CLOCK, "warn", "site", None, f"The nodes' clocks are up to {spread:.0f} s apart.", fix)
    elif odd:
        for node, skew in odd.items():
            evidence = [f"{abs(skew):.0f} s {'ahead' if skew > 0 else 'behind'}"]
            yield problem(CLOCK, "warn", "site", node, "The clock differs from the other nodes'.", fix, evidence)
    else:
        yield passed(CLOCK, f"{len(offsets)} clocks are within {MOST_SKEW:.0f} s of their median.", brief="clocks")


def compare_speeds(nodes: Mapping[str, Traits]) -> Iterator[Finding]:
    """Only among nodes with one model of GPU. Of two, the slower is the odd one: nothing makes a GPU too fast."""
    rates: dict[tuple[str, str], dict[str, float]] = {}
    for node, one in nodes.items():
        for work, rate in one.speeds.items() if not one.gpu_failed else ():
            rates.setdefault((one.values.get("cluster.gpu_model", ""), work), {})[node] = rate
    compared = {key: found for key, found in rates.items() if len(found) > 1}
    slow: dict[str, list[str]] = {}
    for (_, work), found in compared.items():
        typical = statistics.median_high(found.values())
        for node in (node for node, rate in found.items() if rate < LEAST_SPEED * typical):
            slow.setdefault(node, []).append(f"{work}: {found[node] / typical:.0%} of the median node's speed")
    fix = "Every rank waits for the slowest. Exclude the node, and ask cluster staff to check its cooling and power."
    for node, evidence in slow.items():
        yield problem(SPEED, "warn", "site", node, "Its GPUs are slower than the other nodes'.", fix, evidence)
    if not compared:
        yield skipped(SPEED, "No two nodes with one model of GPU were timed, which takes --deep.")
    elif not slow:
        yield passed(SPEED, f"Every node has {LEAST_SPEED:.0%} or more of the median node's speed.", brief="speed")


def compare(nodes: Mapping[str, Traits], clocks: Mapping[str, float]) -> list[Finding]:
    found = [finding for check_id in ASPECTS for finding in compare_aspect(check_id, nodes)]
    return [*found, *compare_variables(nodes), *compare_clocks(clocks), *compare_speeds(nodes)]
