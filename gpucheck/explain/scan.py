"""Finds the signatures' anchors in raw chunks, and looks closely only at the lines that have one."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise

from ahocorasick_rs import BytesAhoCorasick, Implementation

from gpucheck.explain import lines
from gpucheck.explain.catalogue import Signature
from gpucheck.explain.conditions import VALUES_DIFFER
from gpucheck.explain.lines import Line
from gpucheck.explain.reader import LONGEST_LINE
from gpucheck.explain.tracebacks import EXCEPTION, HEADER, OTHER_ERRORS, QUOTED_SOURCE, Traceback, read_traceback

_LOOK_AHEAD = 256 << 10
_TRACEBACK_LINES = 3000
_ENOUGH_HITS = 200  # of one anchor in one file; after that its repeats are only counted
_KEPT_TRACEBACKS = 20  # from each end of a file
_BARE_EXCEPTIONS = ("Error: ", "Exception: ", *OTHER_ERRORS)
_NODE_HINTS = {
    "srun: error: ": re.compile(r"srun: error: (?P<node>[\w.-]+): tasks? (?P<tasks>[\d,-]+)"),
    " CANCELLED AT ": re.compile(r" ON (?P<node>[\w.-]+) CANCELLED"),
    "host      : ": re.compile(r"host +: (?P<node>[\w.-]+)"),
    "information for host: ": re.compile(r"for host: (?P<node>[\w.-]+)"),
}
_IGNORED_TRACEBACK = (b"Exception ignored", b"--- Logging error ---")
_SEGMENT = re.compile(rb"([^\r\n]*)([\r\n]|$)")


@dataclass
class Sighting:
    """A signature's first line in one file, the number of its last, and how often it appears."""

    signature: Signature
    file: int
    number: int
    line: Line
    groups: dict[str, str]
    last: int
    count: int = 0


@dataclass
class Seen:
    """Everything that was found in all the logs."""

    sightings: dict[tuple[str, int], Sighting] = field(default_factory=dict)
    context: set[str] = field(default_factory=set)
    values: dict[str, set[str]] = field(default_factory=dict)
    tracebacks: list[Traceback] = field(default_factory=list)
    files_with_tracebacks: set[int] = field(default_factory=set)
    lengths: dict[int, int] = field(default_factory=dict)
    bare_exceptions: list[Traceback] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)  # and the tasks on each, where srun names them


def _automaton(words: Sequence[str]) -> BytesAhoCorasick:
    return BytesAhoCorasick([word.encode() for word in words], implementation=Implementation.DFA)


class Scanner:
    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.seen = Seen()
        self.by_anchor: dict[str, list[Signature]] = {}
        for signature in signatures:
            for anchor in signature.anchors:
                self.by_anchor.setdefault(anchor, []).append(signature)
        self.context_words = {word for one in signatures for word in (*one.with_any, *one.without)}
        self.words = list({*self.by_anchor, *self.context_words, *_NODE_HINTS, *_BARE_EXCEPTIONS, HEADER})
        self.everything = _automaton(self.words)

    def anchors_in(self, text: str) -> set[str]:
        found = self.everything.find_matches_as_indexes(text.encode(), overlapping=True)
        return {self.words[index] for index, _, _ in found}

    def matches(self, text: str) -> dict[Signature, dict[str, str]]:
        candidates = {one: None for anchor in sorted(self.anchors_in(text)) for one in self.by_anchor.get(anchor, ())}
        matched = {one: groups for one in candidates if (groups := one.match(text)) is not None}
        return {one: groups for one, groups in matched.items() if one.role == "harmless"} or matched


class FileScan:
    def __init__(self, scanner: Scanner, file: int) -> None:
        self.scanner, self.seen, self.file = scanner, scanner.seen, file
        self.words, self.finder = scanner.words, scanner.everything
        self.hits: Counter[str] = Counter()
        self.only_counted: dict[str, list[Sighting]] = {}
        self.lines = self.traceback_ends = 0
        self.first_tracebacks: list[Traceback] = []
        self.last_tracebacks: deque[Traceback] = deque(maxlen=_KEPT_TRACEBACKS)

    def read(self, chunks: Iterable[bytes]) -> None:
        behind = b""
        for chunk, following in pairwise(chain(chunks, [b""])):
            self.scan(behind, chunk, following)
            behind = chunk[-LONGEST_LINE:]
        self.lines += bool(behind and not behind.endswith(b"\n"))
        self.seen.lengths[self.file] = self.lines
        self.seen.tracebacks += [*self.first_tracebacks, *self.last_tracebacks]

    def scan(self, behind: bytes, chunk: bytes, following: bytes) -> None:
        self.count_repeats(chunk)
        # An anchor can straddle chunks only where a line was too long to end one.
        searched = chunk if chunk.endswith(b"\n") else chunk + following[:200]
        found = [hit for hit in self.finder.find_matches_as_indexes(searched, overlapping=True) if hit[1] < len(chunk)]
        if found:
            window = behind + chunk + following[:_LOOK_AHEAD]
            words, number, counted_to, done_to = self.words, self.lines + 1, 0, -1
            last_header = max((start for index, start, _ in found if words[index] == HEADER), default=-1)
            for index, start, _ in sorted(found, key=lambda hit: hit[1]):
                word = words[index]
                if word in self.scanner.context_words:
                    self.seen.context.add(word)
                if start >= done_to and (self.wants(word) or start == last_header):
                    number, counted_to = number + chunk.count(b"\n", counted_to, start), start
                    done_to = self.examine(window, len(behind) + start, number) - len(behind)
                elif start >= done_to and self.only_counted.get(word):
                    number, counted_to = number + chunk.count(b"\n", counted_to, start), start
                    for sighting in self.only_counted[word]:
                        sighting.count, sighting.last = sighting.count + (sighting.last != number), number
            self.drop_spent_words()
        self.lines += chunk.count(b"\n")

    def wants(self, word: str) -> bool:
        if word in self.only_counted:
            return False
        limited = word == HEADER or word in _NODE_HINTS or word in _BARE_EXCEPTIONS
        return word in self.scanner.by_anchor or (limited and self.hits[word] < _ENOUGH_HITS)

    def drop_spent_words(self) -> None:
        """Stop searching for words seen often enough: one on every line would cost a Python call each time."""
        unseen_context = self.scanner.context_words - self.seen.context
        kept = [word for word in self.words if word == HEADER or self.wants(word) or word in unseen_context]
        if len(kept) < len(self.words) and self.lines:  # a log of one chunk is not worth a new automaton
            self.words, self.finder = kept, _automaton(kept)

    def count_repeats(self, chunk: bytes) -> None:
        repeats: dict[int, tuple[Sighting, int]] = {}
        for word, sightings in self.only_counted.items():
            failures = [sighting for sighting in sightings if sighting.signature.role != "harmless"]
            if failures and word not in self.words and (number := chunk.count(word.encode())):
                last = self.lines + 1 + chunk.count(b"\n", 0, chunk.rfind(word.encode()))
                for sighting in failures:
                    sighting.last = max(sighting.last, last)
                    repeats[id(sighting)] = sighting, max(number, repeats.get(id(sighting), (None, 0))[1])
        for sighting, number in repeats.values():
            sighting.count += number

    def examine(self, window: bytes, position: int, number: int) -> int:
        """Record what the line around `position` shows, and return where that line ends."""
        earliest, latest = max(0, position - LONGEST_LINE // 2), position + LONGEST_LINE
        line_start = window.rfind(b"\n", earliest, position) + 1 or earliest
        start = window.rfind(b"\r", line_start, position) + 1 or line_start
        end = next(_SEGMENT.finditer(window, position, latest)).end(1)
        line = lines.parse(window[start:end])
        if start > line_start and not line.writer:  # a progress bar came between the prefix and the text
            outer = lines.parse(window[line_start:start])
            line = Line(line.text, outer.writer, outer.rank, outer.task, outer.node, line.time or outer.time)

        anchors = self.scanner.anchors_in(line.text)
        quoted = number <= self.traceback_ends and QUOTED_SOURCE.match(line.text)
        matched = {} if quoted else self.scanner.matches(line.text)
        sightings = [self.record(signature, groups, line, number) for signature, groups in matched.items()]
        for word in anchors:
            signatures = self.scanner.by_anchor.get(word, [])
            self.hits[word] += bool(matched) or not signatures
            if signatures and self.hits[word] >= _ENOUGH_HITS and self.is_spent(signatures):
                self.only_counted[word] = [one for one in sightings if one.signature in signatures]
            if word in _NODE_HINTS and (hint := _NODE_HINTS[word].search(line.text)):
                self.seen.nodes[hint["node"]] = hint.groupdict().get("tasks") or self.seen.nodes.get(hint["node"], "")
        if HEADER in anchors:
            before = window[max(0, line_start - 300) : start]
            following = islice(_lines_after(window, end, number), _TRACEBACK_LINES)
            traceback = read_traceback(self.file, number, line, following)
            if traceback:
                self.traceback_ends = max(self.traceback_ends, traceback.end)
                self.seen.files_with_tracebacks.add(self.file)
            if traceback and not any(sign in before.rpartition(HEADER.encode())[2] for sign in _IGNORED_TRACEBACK):
                self.keep(replace(traceback, wraps_previous=b"was the direct cause of" in before))
        elif len(self.seen.bare_exceptions) < _KEPT_TRACEBACKS and _is_an_error(line.text, anchors):
            self.seen.bare_exceptions.append(Traceback(self.file, number, number, line))
        # Where a line was cut, anchors in its last part get a look of their own.
        return end if end < latest else end - 200

    def is_spent(self, signatures: list[Signature]) -> bool:
        """Whether an anchor's lines need only be counted now. Noise alone does not settle one that a failure shares."""
        if any(one.when == VALUES_DIFFER for one in signatures):
            return False
        found = [one for one in signatures if (one.id, self.file) in self.seen.sightings]
        return len(found) == len(signatures) or any(one.role in ("cause", "symptom") for one in found)

    def record(self, signature: Signature, groups: dict[str, str], line: Line, number: int) -> Sighting:
        first = Sighting(signature, self.file, number, line, groups, number)
        sighting = self.seen.sightings.setdefault((signature.id, self.file), first)
        sighting.last, sighting.count = number, sighting.count + 1
        if signature.when == VALUES_DIFFER and len(values := self.seen.values.setdefault(signature.id, set())) < 10:
            values.add(groups["value"])
        return sighting

    def keep(self, traceback: Traceback) -> None:
        full = len(self.first_tracebacks) >= _KEPT_TRACEBACKS
        (self.last_tracebacks if full else self.first_tracebacks).append(traceback)


def _lines_after(window: bytes, position: int, number: int) -> Iterator[tuple[int, Line]]:
    for match in _SEGMENT.finditer(window, position):
        if match[1]:
            yield number, lines.parse(match[1][:LONGEST_LINE])
        number += match[2] == b"\n"


def _is_an_error(text: str, anchors: set[str]) -> bool:
    patterns = [OTHER_ERRORS[word] for word in anchors if word in OTHER_ERRORS]
    return bool(EXCEPTION.match(text)) or any(re.search(pattern, text) for pattern in patterns)
