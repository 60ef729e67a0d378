"""What Slurm's controller says of this job and of the nodes that could take it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpucheck.process.commands import run_all
from gpucheck.schedulers.slurm.records import NOTHING, Record, controller_records

SECONDS, LONGEST_ANSWER = 15.0, 64 << 20
# Each changes what a Slurm command prints or does. The job's own SLURM_* would shape a new step.
SETTINGS = re.compile(r"(?:SCONTROL|SINFO|SRUN|SLURM)_(?!CONF|JWT)")


class NotRequeued(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class SlurmNode:
    name: str
    host: str
    state: str
    cpus: str
    megabytes: str
    gres: str
    features: str


def plain_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not SETTINGS.match(name)}


def ask(*command: str) -> str:
    output = run_all({"": command}, SECONDS, LONGEST_ANSWER, plain_variables())[""]
    if output.problem:
        raise NotRequeued(f"`{' '.join(command[:3])}` failed: {output.problem}")
    return output.text


def given(record: Record, key: str) -> str:
    return "" if record.get(key, "") in NOTHING else record[key]


def expanded(host_list: str) -> set[str]:
    return set(ask("scontrol", "show", "hostnames", host_list).split()) if host_list else set()


def folded(names: set[str]) -> str:
    return ask("scontrol", "show", "hostlistsorted", ",".join(names)).strip() if len(names) > 1 else "".join(names)


def components_of(job_id: str) -> list[Record]:
    """One record, or each of a heterogeneous job's. The id of an array's last task also stands for the whole array."""
    records = controller_records(ask("scontrol", "show", "job", job_id))
    own = next((record for record in records if record["JobIDRaw"] == job_id), None)
    if own is None:
        raise NotRequeued(f"Slurm does not know job {job_id}")
    if "HetJobId" not in own:
        return [own]
    if own["HetJobId"] != job_id:
        return components_of(own["HetJobId"])
    return sorted(records, key=lambda record: int(record["HetJobOffset"]))


def nodes_in(partitions: str) -> list[SlurmNode]:
    text = ask("sinfo", "--noheader", "--Node", f"--partition={partitions}", "--format=%N|%n|%T|%c|%m|%G|%f")
    rows = (line.strip().split("|") for line in text.splitlines())
    return list({row[0]: SlurmNode(*row) for row in rows if len(row) == 7}.values())


def slurm_names(names: Sequence[str], nodes: Sequence[SlurmNode]) -> set[str]:
    """A node's name in Slurm need not be its host name."""
    known = {node.host.partition(".")[0]: node.name for node in nodes}
    known |= {node.host: node.name for node in nodes}
    if own := os.environ.get("SLURMD_NODENAME"):
        known[os.uname().nodename] = own
    known |= {node.name: node.name for node in nodes}
    found = {name: known.get(name) or known.get(name.partition(".")[0], "") for name in names}
    if unknown := [name for name in names if not found[name]]:
        raise NotRequeued(f"its partition has no node called {unknown[0]}")
    return set(found.values())


def barred_by_reservations(job: Record, nodes: set[str]) -> set[str]:
    """Nodes that are reserved for others, or that lie outside the job's own reservation."""
    lines = ask("scontrol", "--oneliner", "show", "reservation").splitlines()
    others, own = [], None
    for record in (dict(re.findall(r"(?<!\S)(\w+)=(\S*)", line)) for line in lines):
        if given(job, "Reservation") and record.get("ReservationName") == job["Reservation"]:
            own = record
        elif record.get("State") == "ACTIVE" and given(record, "Nodes"):
            others.append(record["Nodes"])
    if own and not {"FLEX", "ANY_NODES", "MAGNETIC"} & set(own.get("Flags", "").split(",")):
        return nodes - expanded(given(own, "Nodes"))
    return expanded(",".join(others))


def restart_empties_log(job: Record) -> bool:
    if job.get("StdErr", job.get("StdOut")) == os.devnull:
        return False
    if mode := os.environ.get("SLURM_OPEN_MODE"):
        return not mode.startswith("a")
    return not re.search(r"^JobFileAppend\s*= (1|yes)", ask("scontrol", "show", "config"), re.MULTILINE | re.IGNORECASE)
