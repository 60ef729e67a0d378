"""From log files to a report."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gpucheck import __version__
from gpucheck.errors import UsageError
from gpucheck.explain import reader
from gpucheck.explain.catalogue import signatures
from gpucheck.explain.conditions import LINE_CONDITIONS
from gpucheck.explain.ranking import QUIET_LINES, Event, Ranking, line_of, rank, role, span
from gpucheck.explain.scan import FileScan, Scanner, Seen, Sighting
from gpucheck.explain.tracebacks import Traceback
from gpucheck.report.model import SCHEMA, LogFile, LogFinding, LogReport, Status, Verdict
from gpucheck.wording import listed, quote

if TYPE_CHECKING:
    from gpucheck.schedulers.slurm.records import SlurmJob

_UNRECOGNISED = "log.unrecognised"
_ACCOUNTING = "Slurm's record"
_LONGEST_QUOTE = 500
_NEARBY_LINES = 10
_RANK_IN_PATH = re.compile(r"rank[-_.]?(\d{1,7})|/attempt_\d+/(\d{1,7})/", re.IGNORECASE)


def _nearest_traceback(seen: Seen, sighting: Sighting) -> Traceback | None:
    """Find the traceback that the line is in or, for a message from native code, the same process's next one."""
    line = sighting.line
    candidates = [one for one in seen.tracebacks if one.file == sighting.file and one.own_frame]
    same = [one for one in candidates if one.exception.writer == line.writer or line.rank == one.exception.rank]
    if sighting.signature.role not in ("cause", "symptom"):  # a launcher's line or a warning is no part of the next one
        return next((one for one in same if one.start <= sighting.number <= one.end), None)
    # A kernel's assertion carries no rank.
    fitting = same or ([] if line.rank is not None else candidates)
    around = [one for one in fitting if one.start <= sighting.number <= one.end + _NEARBY_LINES]
    after = [one for one in fitting if sighting.number < one.start <= sighting.last + QUIET_LINES]
    return next(iter(around[::-1] + after), None)


def _runs_task(tasks: str, task: int) -> bool:
    spans = re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", tasks)
    return any(int(first) <= task <= int(last or first) for first, last in spans)


def _node_of(seen: Seen, event: Event, job_node: str | None) -> str | None:
    line = line_of(event)
    by_task = [node for node, tasks in seen.nodes.items() if line.task is not None and _runs_task(tasks, line.task)]
    only = list(seen.nodes) if len(seen.nodes) == 1 else []
    return next(filter(None, (line.node, *by_task, *only, job_node)), None)


def _quotation(event: Event) -> str:
    text = line_of(event).text.strip()
    anchors = event.signature.anchors if isinstance(event, Sighting) else []
    at = min((text.find(anchor) for anchor in anchors if anchor in text), default=0)
    start = at - _LONGEST_QUOTE // 4 if at > _LONGEST_QUOTE * 3 // 4 else 0
    before, after = "..." if start else "", "..." if len(text) > start + _LONGEST_QUOTE else ""
    return before + text[start : start + _LONGEST_QUOTE] + after


def fill(template: str, values: dict[str, str]) -> str:
    return re.sub(r"(?<!\$)\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)


class _FindingWriter:
    """Turns the ranked events into findings."""

    def __init__(self, seen: Seen, files: list[LogFile], job_node: str | None) -> None:
        self.seen, self.files, self.job_node = seen, files, job_node

    def with_location(self, event: Event, finding: LogFinding) -> LogFinding:
        traceback = event if isinstance(event, Traceback) else _nearest_traceback(self.seen, event)
        path = self.files[event.file].path
        in_path = _RANK_IN_PATH.search(path)
        path_rank = int(in_path[1] or in_path[2]) if in_path else None
        ranks = (line_of(event).rank, traceback.exception.rank if traceback else None, path_rank)
        finding.rank = next((rank for rank in ranks if rank is not None), None)
        finding.file, finding.line = path, None if path == _ACCOUNTING else span(event)[0]
        finding.node = _node_of(self.seen, event, self.job_node)
        finding.frame = str(traceback.own_frame) if traceback and traceback.own_frame else None
        finding.quote = [_quotation(event)]
        finding.evidence = finding.quote + finding.evidence
        return finding

    def unknown(self, event: Traceback) -> LogFinding:
        summary = "This is the first error in the log. It is not a known GPU problem."
        return self.with_location(event, LogFinding(id=_UNRECOGNISED, status="unknown", summary=summary))

    def known(self, event: Sighting, status: Status, caused_by: str | None = None, note: str = "") -> LogFinding:
        signature = event.signature
        status = "unknown" if status == "fail" and signature.inconclusive else status
        values = {name: value[:200] for name, value in event.groups.items()}
        values["values"] = listed(sorted(self.seen.values.get(signature.id, ())))
        count = sum(one.count for one in self.seen.sightings.values() if one.signature is signature)
        summary = fill(signature.summary, values) + note
        finding = LogFinding(id=signature.id, status=status, summary=summary, caused_by=caused_by, count=count)
        if finding.is_problem:
            finding.owner = None if status == "unknown" else signature.owner
            finding.fix = signature.fix and fill(signature.fix, values)
            finding.staff_action = signature.staff_action and fill(signature.staff_action, values)
            finding.alternatives = [fill(text, values) for text in signature.alternatives]
            shell_words = {name: quote(value) for name, value in values.items()}
            finding.commands = [fill(command, shell_words) for command in signature.commands]
            if signature.confirm:
                finding.confirm_with = signature.confirm.split(",")
                finding.commands.append(f"gpucheck --only {signature.confirm}")
            if signature.when in LINE_CONDITIONS and (evidence := LINE_CONDITIONS[signature.when](event.line.text)):
                finding.evidence = [evidence]
        return self.with_location(event, finding)

    def findings(self, ranking: Ranking) -> list[LogFinding]:
        root = ranking.root
        root_id = root.signature.id if isinstance(root, Sighting) else _UNRECOGNISED
        by_id: dict[str, LogFinding] = {}
        sections: tuple[tuple[Sequence[Event], Status, str | None, str], ...] = (
            ([root, *ranking.other_failures] if root else [], "fail", None, ""),
            (ranking.consequences, "skip", root_id, ""),
            (ranking.clues, "warn", None, ""),
            (ranking.survived, "warn", None, " The job went on after this."),
            (ranking.harmless, "pass", None, ""),
        )
        for events, status, caused_by, note in sections:
            for event in events:
                if isinstance(event, Traceback):
                    by_id.setdefault(_UNRECOGNISED, self.unknown(event))
                elif event.signature.id not in by_id:  # the same error in many files is one finding
                    by_id[event.signature.id] = self.known(event, status, caused_by, note)
        return list(by_id.values())


def recognise_error(text: str) -> Sighting | None:
    """The root cause in one process's error text, if a signature knows it."""
    scanner = Scanner(signatures())
    FileScan(scanner, 0).read([text.encode("utf-8", "replace") + b"\n"])
    root = rank(scanner).root
    return root if isinstance(root, Sighting) and not root.signature.inconclusive else None


def _read_file(scanner: Scanner, index: int, path: str) -> LogFile:
    scan, file = FileScan(scanner, index), LogFile(path.encode("utf-8", "replace").decode(), 0)

    def readable_part() -> Iterator[bytes]:
        try:
            yield from reader.chunks(path)
        except reader.DamagedLog as error:
            file.problem = str(error)

    scan.read(readable_part())
    file.lines = scan.lines
    return file


def _verdict_and_notes(ranking: Ranking, files: list[LogFile], job: "SlurmJob | None") -> tuple[Verdict, list[str]]:
    root, logs = ranking.root, [file for file in files if file.path != _ACCOUNTING]
    notes = [f"{file.path} could not be read to its end: {file.problem}" for file in files if file.problem]
    if job and not logs:
        notes.append("the job's log files were not found")
    if root:
        after = files[root.file].lines - span(root)[1]
        if after > QUIET_LINES and not ranking.consequences and role(root) != "clue":
            notes.append(f"the log goes on for {after:,} lines after this error, so the job may have survived it")
        return ("fail" if isinstance(root, Sighting) and not root.signature.inconclusive else "undecided"), notes
    if job and job.state not in (None, "COMPLETED", "RUNNING", "PENDING", "COMPLETING"):
        return "undecided", [f"Slurm says {job.state}, but no error was found in the log", *notes]
    if not any(file.lines for file in logs):
        return "undecided", notes or ["the log is empty"]
    if notes:
        return "undecided", ["no failure was found", *notes]
    return ("warn" if ranking.clues else "pass"), ["no failure was found"]


def explain_logs(paths: Sequence[str], job: "SlurmJob | None" = None) -> LogReport:
    scanner = Scanner(signatures())
    files: list[LogFile] = []
    for path in reader.expand([*paths, *(job.log_paths if job else [])]):
        try:
            files.append(_read_file(scanner, len(files), path))
        except UsageError as error:
            if path in paths:
                raise
            if not isinstance(error, reader.NotALog):  # one file of a folder must not cost the others
                files.append(LogFile(path, 0, str(error)))
    if job and job.state:
        record = [f"job {job.id} ended in state {job.state} with exit code {job.exit_code}"]
        # A job whose step ran out of memory is only FAILED itself.
        starved = [step for step, state in job.step_states.items() if state == "OUT_OF_MEMORY"]
        record += [f"step {step} ended in state OUT_OF_MEMORY" for step in starved]
        FileScan(scanner, len(files)).read(["".join(f"{_ACCOUNTING}: {line}\n" for line in record).encode()])
        files.append(LogFile(_ACCOUNTING, len(record)))
    ranking = rank(scanner)
    verdict, notes = _verdict_and_notes(ranking, files, job)
    one_node = job.nodes if job and job.nodes and re.fullmatch(r"[\w.-]+", job.nodes) else None
    return LogReport(
        schema=SCHEMA,
        kind="log",
        gpucheck=__version__,
        verdict=verdict,
        files=[file for file in files if file.path != _ACCOUNTING],
        job=job.id if job else None,
        notes=notes,
        findings=_FindingWriter(scanner.seen, files, one_node).findings(ranking),
    )
