"""What --only, --skip and --require say about the `cluster` group, which no single node knows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gpucheck.domains.catalogue import CLUSTER, of_cluster, parse_names
from gpucheck.domains.cluster.findings import ALL_REDUCE, ANSWER, REACH, TRANSPORT
from gpucheck.domains.policy import Policy
from gpucheck.engine.selection import covered
from gpucheck.errors import UsageError
from gpucheck.node.request import Request
from gpucheck.report.model import Finding

# What the nodes check when only comparisons are asked for.
SOURCES = ("driver", "cuda", "torch", "libs")
NOT_REACHED = "The all-reduce did not get that far."
ALL_REDUCE_GROUPS = {"torch", "network"}


def split(values: Iterable[str] | None) -> tuple[frozenset[str], list[str] | None]:
    """This group's names, and the nodes' own."""
    if not values:
        return frozenset(), None
    names = parse_names(values)
    ours = of_cluster(names)
    return ours, sorted(names - ours) if ours else list(values)


@dataclass(frozen=True)
class Choice:
    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()
    require: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if ANSWER in self.skip:
            raise UsageError(f"{ANSWER} cannot be skipped: a node that gave no answer is always named")
        for name in sorted(self.require & self.skip):
            raise UsageError(f"'{name}' is both required and skipped")

    def with_defaults(self, policy: Policy) -> "Choice":
        """A policy's lists yield to the options."""
        named = self.only | self.require
        skip = self.skip.union(name for name in of_cluster(policy.skip) if not covered(name, named))
        require = (name for name in of_cluster(policy.require) if not covered(name, skip) and self.includes(name))
        return Choice(self.only, skip, self.require.union(require))

    def includes(self, check_id: str) -> bool:
        if check_id == ANSWER or check_id in self.only | self.require:
            return check_id not in self.skip
        return not covered(check_id, self.skip) and (not self.only or covered(check_id, self.only | self.require))

    def names_all_reduce(self) -> bool:
        return any(covered(one, self.only | self.require) for one in (ALL_REDUCE, REACH, TRANSPORT))

    def why_no_all_reduce(self, request: Request) -> str | None:
        selection = request.selection
        if selection.passive:
            return "--passive rules it out."
        if self.names_all_reduce() and ALL_REDUCE not in self.skip:
            return None
        left_out = ALL_REDUCE_GROUPS & selection.skip or (selection.only and not ALL_REDUCE_GROUPS & selection.only)
        return "--only or --skip leaves it out." if left_out or not self.includes(ALL_REDUCE) else None

    def none_ran(self, findings: list[Finding]) -> bool:
        """Then the nodes' own checks, which ran only to feed these, must not make a pass."""
        return bool(self.only) and all(one.status == "skip" for one in findings if covered(one.id, self.only))

    def apply(self, findings: list[Finding]) -> Iterator[Finding]:
        """A required check fails if it could not run; so does a required group, of which nothing could."""
        # The all-reduce's own findings say why it was not completed.
        kept = {REACH} if self.includes(ALL_REDUCE) and REACH not in self.skip else set()
        findings = [one for one in findings if self.includes(one.id) or one.id in kept]
        untried = next((one.summary for one in findings if one.id == ALL_REDUCE and one.status == "skip"), NOT_REACHED)
        for name in sorted(self.require - {CLUSTER} - {one.id for one in findings}):
            findings.append(Finding(id=name, status="skip", summary=untried))
        for one in findings:
            lacking = one.status == "unknown" or (one.status == "skip" and one.id in self.require and not one.caused_by)
            if lacking and covered(one.id, self.require):
                fix = one.fix or f"Run where it can be checked, or stop requiring {one.id}."
                summary = f"{one.summary} It is required."
                one = replace(one, status="fail", owner="environment", summary=summary, fix=fix)
            yield one
