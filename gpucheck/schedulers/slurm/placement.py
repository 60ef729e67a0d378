"""Whether a job could ever start again without some nodes. In doubt it could not: waiting for ever is worse."""

import re
from collections.abc import Iterator, Sequence

from gpucheck.schedulers.slurm.controller import SlurmNode, given
from gpucheck.schedulers.slurm.records import Record

OUT_OF_SERVICE = ("down", "drain", "fail", "future", "inval", "unknown")
AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]?)\+?", re.IGNORECASE)
FEATURE = re.compile(r"[^&|,()\[\]*]+")

Gres = tuple[str, str | None, float]  # name, type, count


def amount(text: str) -> float:
    match = AMOUNT.fullmatch(text)
    return float(match[1]) * (1 << 10 * " KMGTP".index(match[2].upper() or " ")) if match else 0


def gres_in(text: str) -> Iterator[Gres]:
    """Reads a node's `gpu:h100:4(S:0,1)`, and a job's `gres:gpu:2` or, since Slurm 23.02, `cpu=4,gres/gpu:h100=2`."""
    for entry in filter(None, re.sub(r"\(.*?\)|:no_consume", "", text).split(",")):
        name, *rest = re.split("[:=]", re.sub("^gres[:/]", "", entry))
        count = amount(rest.pop()) if rest and AMOUNT.fullmatch(rest[-1]) else 1
        if name not in ("cpu", "mem") and not name.startswith("license"):
            yield name, rest[0] if rest else None, count


def stock(node: SlurmNode, name: str, kind: str | None) -> float:
    return sum(count for has, has_kind, count in gres_in(node.gres) if has == name and kind in (None, has_kind))


def satisfies(tokens: Iterator[str], features: set[str]) -> bool:
    """Slurm reads a constraint from left to right, with no precedence."""
    result, operator = True, "&"
    for token in tokens:
        if token == ")":
            break
        if token in "&,|":
            operator = token
        else:
            value = satisfies(tokens, features) if token == "(" else token in features
            result = (result or value) if operator == "|" else (result and value)
    return result


def has_features(node: SlurmNode, constraint: str, replaced: Sequence[SlurmNode]) -> bool:
    features = set(node.features.split(","))
    if not re.search(r"[\[*]", constraint):
        return satisfies(iter(re.findall(rf"{FEATURE.pattern}|.", constraint)), features)
    # Such a constraint is on the allocation as a whole, so only a node like those that it replaces is sure to do.
    lost = {feature for one in replaced for feature in one.features.split(",")}
    return lost & set(FEATURE.findall(constraint)) <= features


def suits(node: SlurmNode, job: Record, replaced: Sequence[SlurmNode]) -> bool:
    on_each = gres_in(",".join(given(job, key) for key in ("TresPerNode", "TresPerSocket", "TresPerTask")))
    return (
        amount(node.cpus) >= amount(given(job, "MinCPUsNode"))
        and amount(node.megabytes) * (1 << 20) >= amount(given(job, "MinMemoryNode"))
        and all(stock(node, name, kind) >= count for name, kind, count in on_each)
        and all(stock(node, name, kind) for name, kind, _ in gres_in(given(job, "TresPerJob")))
        and has_features(node, given(job, "Features"), replaced)
    )


def shortage(job: Record, needed: int, nodes: Sequence[SlurmNode], bad: set[str], barred: set[str]) -> str | None:
    """`barred` holds the nodes that the job may not have for other reasons. A busy node counts: it will come free."""
    replaced = [node for node in nodes if node.name in bad]
    others = [node for node in nodes if node.name not in bad and node.name not in barred]
    fit = [node for node in others if not node.state.startswith(OUT_OF_SERVICE) and suits(node, job, replaced)]
    place = f"reservation {job['Reservation']}" if given(job, "Reservation") else f"partition {job['Partition']}"
    if len(fit) < needed:
        return f"it needs {needed} node{'s' * (needed > 1)}, and {place} would have {len(fit)} left that can run it"
    tasks = amount(given(job, "NumTasks")) or 1
    per_task = [(name, kind, count * tasks) for name, kind, count in gres_in(given(job, "TresPerTask"))]
    for name, kind, total in (*gres_in(given(job, "TresPerJob")), *per_task):
        most = sum(sorted((stock(node, name, kind) for node in fit), reverse=True)[:needed])
        if most < total:
            return f"it needs {total:g} of {name}, and as many other nodes of {place} have at most {most:g}"
    return None
