"""Decides which of the things seen is the root cause, and what merely followed from it.

A signature's role is a cause; a symptom, which has several causes; a clue, which is no failure by itself; aftermath,
which follows from any failure; or harmless.
"""

import re
from dataclasses import dataclass, field

from gpucheck.explain.catalogue import STRONGEST_FIRST, Signature
from gpucheck.explain.conditions import PERSISTS, VALUES_DIFFER
from gpucheck.explain.lines import Line
from gpucheck.explain.scan import Scanner, Seen, Sighting
from gpucheck.explain.tracebacks import RELAYED, Traceback

QUIET_LINES = 1000  # a job that printed this much after an error had survived it
_TIME_LIMIT = "job.time_limit"
_ABOUT_THE_GPU = re.compile(r"cuda|gpu|nvml", re.IGNORECASE)
_LOOKS_FOR_A_GPU = re.compile(r"is_available|device_count|devices\(|get_device|gpus?\[", re.IGNORECASE)

Event = Sighting | Traceback


@dataclass
class Ranking:
    root: Event | None = None
    consequences: list[Sighting] = field(default_factory=list)
    other_failures: list[Event] = field(default_factory=list)
    survived: list[Sighting] = field(default_factory=list)
    clues: list[Sighting] = field(default_factory=list)
    harmless: list[Sighting] = field(default_factory=list)


def line_of(event: Event) -> Line:
    return event.line if isinstance(event, Sighting) else event.exception


def span(event: Event) -> tuple[int, int]:
    return (event.number, event.last) if isinstance(event, Sighting) else (event.end, event.end)


def role(event: Event) -> str:
    return event.signature.role if isinstance(event, Sighting) else "unknown"


def _earliest(events: list[Event]) -> Event | None:
    """The first event: by line within a file, and between files by timestamp, if all have one."""
    firsts = list({event.file: event for event in sorted(events, key=span, reverse=True)}.values())
    timed = all(line_of(event).time for event in firsts)
    return min(firsts, key=lambda event: (line_of(event).time if timed else "", event.file), default=None)


def _most_specific(rivals: list[Sighting]) -> Sighting:
    """Choose among the signatures that matched one line."""

    def specificity(sighting: Sighting) -> tuple[int, ...]:
        signature = sighting.signature
        outranked = any(
            rival.signature.accounts_for(signature) and not signature.accounts_for(rival.signature) for rival in rivals
        )
        anchor = max((len(anchor) for anchor in signature.anchors if anchor in sighting.line.text), default=0)
        conditional = bool(signature.with_any or signature.when)
        return not outranked, -STRONGEST_FIRST.index(signature.role), conditional, bool(signature.pattern), anchor

    return max(rivals, key=specificity)


def _meets_log_condition(sighting: Sighting, seen: Seen) -> bool:
    if sighting.signature.when == PERSISTS:
        return sighting.count >= 3 or seen.lengths[sighting.file] - sighting.last <= 1
    return sighting.signature.when != VALUES_DIFFER or len(seen.values[sighting.signature.id]) > 1


def _valid_sightings(scanner: Scanner) -> list[Sighting]:
    seen = scanner.seen
    by_line: dict[tuple[int, int, str], list[Sighting]] = {}
    for one in seen.sightings.values():
        if _meets_log_condition(one, seen) and one.signature.fits(seen.context):
            by_line.setdefault((one.file, one.number, one.line.text), []).append(one)
    return [_most_specific(rivals) for rivals in by_line.values()]


def _unknown_exceptions(scanner: Scanner) -> list[Traceback]:
    seen = scanner.seen
    bare = [one for one in seen.bare_exceptions if one.file not in seen.files_with_tracebacks]
    unknown = []
    wrapped_by_known: set[tuple[int, tuple[str, ...]]] = set()
    for one in reversed(seen.tracebacks + bare):  # outside in: what a known exception wraps counts as known
        process = one.file, one.exception.writer
        matches = scanner.matches(one.exception.text)
        known = process in wrapped_by_known or any(match.fits(seen.context) for match in matches)
        if known and one.wraps_previous:
            wrapped_by_known.add(process)
        else:
            wrapped_by_known.discard(process)
        # A relayed exception counts only where the worker's own traceback is missing.
        if not known and not (RELAYED.search(one.exception.text) and len(seen.tracebacks) > 1):
            unknown.append(one)
    return unknown[::-1]


def _is_time_limit(event: Event) -> bool:
    return isinstance(event, Sighting) and event.signature.id == _TIME_LIMIT


def _was_survived(event: Event, in_file: list[Event]) -> bool:
    """Whether the job went on for long after the event, and then ended of something else."""
    later = [other for other in in_file if span(other)[1] > span(event)[1]]
    if isinstance(event, Traceback) and event.start == event.end and any(map(_is_time_limit, later)):
        return True  # a script carries on after a command fails
    # A fault that was only warned about leaves the job crawling on the CPU, and so explains its time limit.
    crawls = role(event) == "cause" and "Warning" in line_of(event).text
    ends_the_job = [one for one in later if role(one) != "aftermath" or (_is_time_limit(one) and not crawls)]
    return bool(ends_the_job) and min(span(other)[0] for other in later) - span(event)[1] > QUIET_LINES


def _is_explained(event: Event, signatures: set[Signature]) -> bool:
    return isinstance(event, Sighting) and any(one.accounts_for(event.signature) for one in signatures)


def _choose_root(failures: list[Event], clues: list[Sighting]) -> Event | None:
    """Take the earliest failure of the strongest role that no other explains, or the clue that explains it."""
    present = {event.signature for event in failures if isinstance(event, Sighting)}
    candidates = [event for event in failures if not _is_explained(event, present)] or failures
    for wanted in ("cause", "symptom", "unknown", "aftermath"):
        if root := _earliest([event for event in candidates if role(event) == wanted]):
            break
    else:
        return None
    if isinstance(root, Sighting):
        return _earliest([clue for clue in clues if clue.signature.accounts_for(root.signature)]) or root
    about_the_gpu = _ABOUT_THE_GPU.search(root.exception.text) or _LOOKS_FOR_A_GPU.search(root.last_source)
    # For an unknown error about the GPU, prefer a clue that can be fatal, which is one that `explains` something.
    return (_earliest([clue for clue in clues if clue.signature.explains]) if about_the_gpu else None) or root


def _are_same_fault(root: Signature, clue: Signature) -> bool:
    return root.accounts_for(clue) or bool(clue.explains and set(clue.explains) <= set(root.explains))


def rank(scanner: Scanner) -> Ranking:
    sightings = _valid_sightings(scanner)
    ranking = Ranking(harmless=[one for one in sightings if role(one) == "harmless"])
    clues = [one for one in sightings if role(one) == "clue"]
    events: list[Event] = [one for one in sightings if role(one) not in ("harmless", "clue")]
    events += _unknown_exceptions(scanner)
    by_file: dict[int, list[Event]] = {}
    for event in events:
        by_file.setdefault(event.file, []).append(event)
    failures = [event for event in events if not _was_survived(event, by_file[event.file])]
    fatal = {id(event) for event in failures}
    ranking.survived = [event for event in events if isinstance(event, Sighting) and id(event) not in fatal]

    root = ranking.root = _choose_root(failures, clues)
    for clue in (clue for clue in clues if clue is not root):
        same_trouble = isinstance(root, Sighting) and _are_same_fault(root.signature, clue.signature)
        (ranking.consequences if same_trouble else ranking.clues).append(clue)
    if root is None:
        return ranking
    known = [event for event in failures if isinstance(event, Sighting)]
    present = {one.signature for one in (*known, root) if isinstance(one, Sighting)}
    for one in known:
        independent = role(one) == "cause" and not _is_explained(one, present)
        (ranking.other_failures if independent else ranking.consequences).append(one)
    if isinstance(root, Sighting) and root.line.rank is not None:
        # An unknown exception beside a known one is usually its wrapper, unless another rank raised it first.
        unknown = [one for one in failures if isinstance(one, Traceback)]
        first = _earliest([*(one for one in unknown if one.exception.rank not in (None, root.line.rank)), root])
        if isinstance(first, Traceback):
            ranking.other_failures.append(first)
    return ranking
