"""Runs the checks over the facts, and applies the rules that they share: one cause, one failure."""

from collections.abc import Iterator
from dataclasses import replace

from gpucheck.debug import traceback_lines
from gpucheck.domains.catalogue import CHECKS
from gpucheck.domains.facts import Facts, Gpu
from gpucheck.domains.job import own_bugs as bugs
from gpucheck.domains.policy import Policy
from gpucheck.engine.check import Check
from gpucheck.engine.results import ENVIRONMENT, Result
from gpucheck.engine.selection import Selection
from gpucheck.engine.unanswered import fold_silences, with_overlooked
from gpucheck.report.model import Finding

# A result is folded only into one that weighs as much, so that folding never changes the verdict for the better.
WEIGHT = {"skip": 0, "warn": 1, "unknown": 2, "fail": 3}


def blocked(cause: str) -> Result:
    return Result("skip", f"Not tried: see {cause}.", caused_by=cause)


def about(results: list[Result], check_id: str, subject: str | None) -> list[Result]:
    return [
        result for result in results if result.id == check_id and (subject is None or result.subject in (None, subject))
    ]


def obstacle(check: Check, subject: str | None, results: list[Result]) -> Result | None:
    for earlier in check.after:
        for result in (one for one in about(results, earlier.id, subject) if subject or not one.subject):
            if result.status in ("fail", "unknown") or result.caused_by:
                return blocked(result.caused_by or earlier.id)
            if result.status == "skip" and earlier.group == check.group:
                return result
    return None


def guarded(answers: Iterator[Result]) -> Iterator[Result]:
    """Turn an exception into a finding with its traceback, since one broken check must not cost the others."""
    try:
        yield from answers
    except Exception as error:
        yield bugs.broke("This check broke, which is a bug in gpucheck.", traceback_lines(error))


def ask(check: Check, *arguments: Facts | Gpu) -> Iterator[Result]:
    answer = check.judge(*arguments)
    yield from [answer] if isinstance(answer, Result) else answer


def run_check(check: Check, facts: Facts, earlier: list[Result]) -> Iterator[Result]:
    if stopped := (check.unless and check.unless(facts)) or obstacle(check, None, earlier):
        yield stopped
    elif not check.per_gpu:
        yield from ask(check, facts)
    elif not facts.gpus:
        yield Result("skip", "There is no GPU to try.")
    else:
        for gpu in facts.gpus:
            stopped = obstacle(check, gpu.id, earlier)
            for result in [stopped] if stopped else guarded(ask(check, facts, gpu)):
                yield replace(result, subject=gpu.id)


def select(results: list[Result], selection: Selection) -> Iterator[Result]:
    """A cause that was not selected is reported by the first selected check that it blocks."""
    selected = {bugs.probes.id, *(check.id for check in selection.checks)}
    heirs: dict[tuple[str, str | None], str] = {}
    for result in (result for result in results if result.id in selected):
        if result.caused_by is None or result.caused_by in selected:
            yield result
            continue
        causes = about(results, result.caused_by, result.subject) + about(results, result.caused_by, None)
        cause = next(one for one in causes if one.status in ("fail", "unknown"))
        heir = heirs.setdefault((cause.id, cause.subject), result.id)
        if heir == result.id:
            yield replace(cause, id=heir, subject=result.subject, soft=cause.soft or CHECKS[heir].soft)
        else:
            yield replace(blocked(heir), id=result.id, subject=result.subject)


def soften(result: Result, selection: Selection) -> Result:
    is_soft = result.status == "fail" and result.soft and not selection.names(CHECKS[result.id])
    return replace(result, status="warn") if is_soft else result


def root_cause(result: Result, results: list[Result], selection: Selection) -> Result | None:
    """Follows `caused_by` and `follows` to the problem that is reported in this result's place."""
    if result.status == "pass":
        return None
    weight = WEIGHT[soften(result, selection).status]
    for cause_id in [result.caused_by] if result.caused_by else result.follows:
        for cause in about(results, cause_id, result.subject):
            if cause.status in ("fail", "unknown") and WEIGHT[soften(cause, selection).status] >= weight:
                return root_cause(cause, [other for other in results if other is not result], selection) or cause
    return None


def fold_aftermath(results: list[Result], selection: Selection) -> Iterator[Result]:
    for result in results:
        cause = root_cause(result, results, selection)
        if cause and result.status != "skip":
            summary = f"A consequence of {cause.id}: {result.summary}"
            yield Result("skip", summary, result.evidence, id=result.id, subject=result.subject, caused_by=cause.id)
        else:
            yield replace(blocked(cause.id), id=result.id, subject=result.subject) if cause else result


def enforce(results: list[Result], name: str) -> list[Result]:
    """A required check, or a required group of which nothing ran, fails once."""
    members = [result for result in results if name in (result.id, CHECKS[result.id].group)]
    failed = {result.id for result in results if result.status == "fail"}
    if any(result.id in failed or result.caused_by in failed for result in members):
        return results
    lacking = [result for result in members if result.status == "unknown" or result.caused_by]
    if not lacking and any(result.status != "skip" for result in members):
        return results
    first = (lacking or members)[0]
    summary = f"{first.summary} {name} is required, by --require or the policy."
    fix = first.fix or f"Run where it can be checked, or stop requiring {name}."
    brief = first.brief and f"required, but {first.brief}"
    failure = replace(first, status="fail", summary=summary, owner=ENVIRONMENT, fix=fix, brief=brief, caused_by=None)
    return [failure if result is first else result for result in results]


def advised(result: Result, policy: Policy) -> Result:
    """The site knows its own modules and queues better than we do."""
    advice = policy.advice_on(result.id, result.status)
    return replace(result, fix=advice.fix, commands=advice.commands) if advice else result


def evaluate(facts: Facts, selection: Selection) -> list[Finding]:
    results: list[Result] = []
    collected = selection.probes
    # Unselected checks are asked too, where their facts are there: one of them may hold the cause.
    for check in (check for check in CHECKS.values() if check.probes <= collected):
        results += [replace(result, id=check.id) for result in guarded(run_check(check, facts, results))]
    results = [soften(result, selection) for result in select(list(fold_aftermath(results, selection)), selection)]
    results = with_overlooked(list(fold_silences(results)), facts, selection)
    for name in sorted(selection.require):
        results = enforce(results, name)
    results = [advised(result, facts.policy) for result in results]
    return [
        Finding(
            id=result.id,
            status=result.status,
            subject=result.subject,
            owner=result.owner,
            summary=result.summary,
            evidence=list(result.evidence),
            fix=result.fix,
            commands=list(result.commands),
            caused_by=result.caused_by,
            brief=result.brief,
        )
        for result in results
        if result.status != "pass" or not CHECKS[result.id].quiet or selection.names(CHECKS[result.id])
    ]
