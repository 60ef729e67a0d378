"""After a framework's work: notes the libraries that it mapped, and repeats a failure without each suspect."""

import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import asdict, replace

from gpucheck.domains.facts import Facts, Gpu
from gpucheck.domains.frameworks.probes import Framework
from gpucheck.domains.jax.facts import JaxGpu, JaxImport
from gpucheck.domains.libs.facts import Cure, Inspection, Mapped, Retry, Suspect, Suspects
from gpucheck.domains.packages.probes import diagnose
from gpucheck.domains.session import Changes, Session
from gpucheck.domains.tensorflow.facts import TensorFlowGpu, TensorFlowImport
from gpucheck.domains.torch.facts import TorchGpu, TorchImport
from gpucheck.engine.probe_spec import ProbeSpec
from gpucheck.engine.steps import NOT_RUN, Step, Task

Repeat = Callable[[Changes], Awaitable[Task]]
Work = TorchGpu | TensorFlowGpu | JaxGpu

_FIND_SUSPECTS = ProbeSpec("frameworks.shadows:find", Suspects)
OBSERVATIONS = ("mapped", "versions", "wheel_libraries")
NO_GPU = "it lists no GPU"
LOAD_ERROR = re.compile(r"^[\w.]*Error: |Could not (dlopen|load dynamic) library 'lib(?!cupti|nvinfer)")
TRIED_ALONE = 3  # each try costs an import; after these, all the suspects go at once


def outcomes(task: Task) -> dict[str, Step[Any]]:
    steps = {name: step for name, step in asdict(task).items() if isinstance(step, Step) and name not in OBSERVATIONS}
    if "devices" in steps and steps["devices"].ok and "GPU" not in (steps["devices"].value or []):
        steps["devices"] = Step("error", message=NO_GPU)
    return steps


def setback(task: Task) -> str | None:
    """The first step that broke. After a hang nothing is tried again."""
    return None if task.stuck else next((name for name, step in outcomes(task).items() if step.broke), None)


def work_on(facts: Facts, name: str, gpu: Gpu) -> Work:
    return facts.jax.gpus.get(gpu.id, JaxGpu()) if name == "jax" else gpu.torch if name == "torch" else gpu.tensorflow


def note_libraries(facts: Facts, name: str, tasks: list[Inspection | Work]) -> None:
    versions = {path: version for task in tasks for path, version in (task.versions.value or {}).items()}
    found: dict[tuple[str, str], Mapped] = {
        (one.name, one.path): replace(one, version=versions.get(one.path, one.version))
        for task in tasks
        for one in task.mapped.value or []
    }
    if any(task.mapped.ok for task in tasks):
        facts.libs.mapped[name] = [found[key] for key in sorted(found)]
    for task in tasks:  # or a report would hold the same list once more for each GPU
        if task.versions.ok:
            task.mapped, task.versions = NOT_RUN, NOT_RUN


def changes_without(suspects: list[Suspect], variables: dict[str, str]) -> dict[str, str | None]:
    changes: dict[str, str | None] = {}
    for variable, value in variables.items():
        if unwanted := {one.entry for one in suspects if one.source == variable}:
            entries = (value.replace(" ", ":") if variable == "LD_PRELOAD" else value).split(":")
            changes[variable] = ":".join(entry for entry in entries if entry and entry not in unwanted) or None
    for one in suspects:
        if one.source == "user site":
            changes["PYTHONNOUSERSITE"] = "1"
        elif one.source == "old libstdc++":
            others = changes.get("LD_PRELOAD", variables.get("LD_PRELOAD"))
            changes["LD_PRELOAD"] = f"{one.entry}:{others}" if others else one.entry
    return changes


async def _try_without(suspects: Suspects, retry: Retry, repeat: Repeat, may_be_chance: bool) -> None:
    found = suspects.found.value or []
    for group in [[one] for one in found[:TRIED_ALONE]] + [found] * (len(found) > 1):
        changes = changes_without(group, suspects.variables.value or {})
        again = outcomes(await repeat(changes))
        if again[retry.step].ok:
            # A failure that comes and goes would make any change look like a cure.
            if not may_be_chance or outcomes(await repeat({}))[retry.step].broke:
                retry.cure = Cure(group, changes, [key for key, outcome in again.items() if outcome.ok])
            return
        if not any(outcome.broke for outcome in again.values()):  # out of time
            return
        retry.tried += [one for one in group if one not in retry.tried]


async def seek_cure(session: Session, name: str, failed: Task, repeat: Repeat, may_be_chance: bool = False) -> None:
    step, package = setback(failed), session.facts.package(name)
    assert step and package
    error = outcomes(failed)[step].message
    if error == NO_GPU:  # only the log says why
        error = "\n".join([line for line in failed.log if LOAD_ERROR.search(line)][-8:]) or error
    retry = session.facts.libs.retries[name] = Retry(step, error)
    said = "\n".join([error, *failed.log[-20:]])
    suspects = await session.run(_FIND_SUSPECTS, package=package.folder, error=said)
    await _try_without(suspects, retry, repeat, may_be_chance)
    if not retry.cure:
        # Beside an exception the log holds warnings. After a crash it is all there is.
        crashed = outcomes(failed)[step].state == "crashed"
        retry.diagnosis = await diagnose(session, package, said if crashed else error)


def failing_gpu(facts: Facts, name: str) -> Gpu | None:
    """One where the environment may be at fault: CUDA itself works there, and the framework fails on its twins too."""
    package, supported = facts.package(name), facts.cuda.version.value
    if package and package.cuda_major and supported and package.cuda_major > supported // 1000:
        return None
    sound = [gpu for gpu in facts.gpus if facts.amd_node or (gpu.cuda.memory.ok and gpu.cuda.kernel.state != "wrong")]
    working = {gpu.name for gpu in sound if all(step.ok for step in outcomes(work_on(facts, name, gpu)).values())}
    return next((gpu for gpu in sound if gpu.name not in working and setback(work_on(facts, name, gpu))), None)


async def follow_up(
    session: Session, framework: Framework, imported: TorchImport | TensorFlowImport | JaxImport, inspection: Inspection
) -> None:
    """Note the libraries that the framework mapped, and look for a cure for its first failure."""
    facts, name = session.facts, framework.name

    async def work_again(gpu: Gpu, changes: Changes) -> Task:
        work = functools.partial(session.run_with_changes, framework.work, changes, gpu)
        task: Task = await session.gpus.in_turn(gpu, work, framework.work) or framework.work.result()
        return task

    # An inspection is not kept as a task, but for torch's step with NumPy. The import is the nearest that is.
    if inspection.unfinished and name != "torch":
        imported.unfinished = inspection.unfinished
    if setback(imported):
        await seek_cure(session, name, imported, functools.partial(session.run_with_changes, framework.load))
    if not imported.build.ok:
        return
    note_libraries(facts, name, [inspection, *(work_on(facts, name, gpu) for gpu in facts.gpus)])
    if gpu := failing_gpu(facts, name):
        repeat = functools.partial(work_again, gpu)
        await seek_cure(session, name, work_on(facts, name, gpu), repeat, may_be_chance=True)
    elif setback(inspection):
        await seek_cure(session, name, inspection, functools.partial(session.run_with_changes, framework.inspect))
