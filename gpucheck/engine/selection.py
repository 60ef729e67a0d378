"""Which checks --only, --skip, --require and --deep ask for."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from gpucheck.domains.catalogue import CHECKS, CLUSTER, CLUSTER_CHECKS, GROUPS
from gpucheck.domains.facts import Probe
from gpucheck.engine.check import Check
from gpucheck.errors import UsageError

# These make no GPU context, load no CPU and write nothing.
PASSIVE_PROBES = {Probe.DRIVER, Probe.DEVICES, Probe.HEALTH, Probe.KERNEL_LOG, Probe.HOST, Probe.FABRIC}


def covered(name: str, names: Collection[str]) -> bool:
    return name in names or name.partition(".")[0] in names


def known_name(name: str) -> str:
    names = [*GROUPS, *CHECKS, CLUSTER, *CLUSTER_CHECKS]
    if name in names:
        return name
    nearest = [one for one in names if one.endswith("." + name)] or difflib.get_close_matches(
        name.lower(), names, 1, 0.5
    )
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"the groups are {', '.join(GROUPS)}."
    raise UsageError(f"no check or group is called '{name}'; {hint} `gpucheck checks` lists them all")


def parse_names(values: Iterable[str]) -> frozenset[str]:
    return frozenset(known_name(name) for value in values for name in value.replace(",", " ").split())


def of_cluster(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if covered(name, [CLUSTER]))


@dataclass(frozen=True)
class Selection:
    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()
    require: frozenset[str] = frozenset()
    deep: bool = False
    passive: bool = False

    def __post_init__(self) -> None:
        for name in sorted(of_cluster(self.only | self.require)):
            raise UsageError(f"'{name}' takes more than one node: use `gpucheck cluster`")
        for name in sorted(self.only | self.require) if self.passive else ():
            if not any(check.probes <= PASSIVE_PROBES for check in CHECKS.values() if covered(check.id, [name])):
                raise UsageError(f"'{name}' does real work or judges a busy node, which --passive rules out")
        for name in sorted(self.require):
            if not any(name in (check.id, check.group) for check in self.checks):
                raise UsageError(f"'{name}' is both required and skipped")
        if not self.checks:
            raise UsageError("--only and --skip, or GPUCHECK_ONLY and GPUCHECK_SKIP, leave no check to run")

    def names(self, check: Check) -> bool:
        return bool({check.id, check.group} & (self.only | self.require))

    def includes(self, check: Check) -> bool:
        if check.id in self.skip or (self.passive and not check.probes <= PASSIVE_PROBES):
            return False
        if check.id in self.only | self.require:  # an id outranks its group
            return True
        wanted = self.names(check) or not self.only
        return wanted and check.group not in self.skip and (self.deep or not check.deep)

    @property
    def checks(self) -> list[Check]:
        return [check for check in CHECKS.values() if self.includes(check)]

    @property
    def probes(self) -> set[Probe]:
        return {probe for check in self.checks for probe in check.probes}

    def without(self, groups: Collection[str]) -> "Selection | None":
        """`groups` may hold ids too. None if nothing is left."""
        if all(covered(check.id, groups) for check in self.checks):
            return None
        only, require = (frozenset(n for n in names if not covered(n, groups)) for names in (self.only, self.require))
        return replace(
            self, only=only or (require if self.only else only), skip=self.skip.union(groups), require=require
        )

    def with_defaults(self, skip: Iterable[str], require: Iterable[str], usable: Collection[Probe]) -> "Selection":
        """A policy's lists yield to the options, and it requires only what this run would try anyway."""
        named = self.only | self.require
        skipped = self.skip.union(name for name in skip if not covered(name, named))
        kept = replace(self, skip=skipped)
        tried = [check for check in CHECKS.values() if check.probes.issubset(usable)]
        required = (
            name
            for name in require
            if not covered(name, self.skip)
            and any(
                covered(check.id, [name]) and (kept.includes(check) or kept.would_add(check, name)) for check in tried
            )
        )
        return replace(kept, require=self.require.union(required))

    def would_add(self, check: Check, name: str) -> bool:
        """Requiring a check by its id also turns on a deep one, or one whose group is skipped."""
        return name == check.id and name not in self.skip and not self.only and not self.passive
