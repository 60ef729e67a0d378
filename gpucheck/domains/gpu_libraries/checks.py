"""CuPy, ONNX Runtime and Numba, where the program imports them: each can import and still fail at its first call."""

import re

from gpucheck.domains.cuda.probes import CUDA_WORK
from gpucheck.domains.driver.remedies import BARE_WORK
from gpucheck.domains.facts import LibraryFacts
from gpucheck.domains.frameworks.failures import HARDWARE_ERRORS, is_taken, needs_a_compute_node
from gpucheck.domains.gpu.inventory import HARDWARE
from gpucheck.domains.gpu_libraries.facts import LibraryBuild, LibraryTrial
from gpucheck.domains.gpu_libraries.probes import TRIALS, user_of
from gpucheck.domains.imports.absent import install
from gpucheck.domains.libs.shadowing import prepend_to_path
from gpucheck.domains.occupancy.occupants import occupied
from gpucheck.domains.python import checks as job
from gpucheck.domains.source.checks import fail_if_certain
from gpucheck.engine.check import Check
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, ask_staff, fail, no_answer, passed, skip
from gpucheck.wording import quote

_NO_USABLE_GPU = ("cuda.init", "cuda.visible", "cuda.context", *BARE_WORK)
_LIBRARY = re.compile(r"lib(?:cu|nv|nccl)\w+\.so[\d.]*\d")
_COMPLAINT = re.compile(r"cannot open shared|Failed to (load|create)|Require cuDNN")


def _remedy(facts: LibraryFacts, name: str, build: LibraryBuild, trial: LibraryTrial, said: str) -> Remedy:
    if trial.library_path:
        fix = "NVIDIA's libraries are installed where it does not look. This worked when gpucheck tried it:"
        return Remedy(ENVIRONMENT, fix, [prepend_to_path("LD_LIBRARY_PATH", quote(trial.library_path))])
    cuda = re.search(r"cuda(1\d)x", build.distribution or "")
    if name == "cupy" and cuda and re.search(r"libnv|libcu|CUDA (headers|root|path)", said):
        advice = (
            f"Load a module for CUDA {cuda[1]}, or use the CuPy for the CUDA that you have, or install its libraries."
        )
        if build.version.partition(".")[0].isdecimal() and int(build.version.partition(".")[0]) >= 14:
            return install(facts, advice, f"{build.distribution}[ctk]=={build.version}")
        return Remedy(ENVIRONMENT, f"Load a module for CUDA {cuda[1]}, or install the CuPy for the CUDA that you have.")
    if name == "numba":
        return Remedy(ENVIRONMENT, "Load a CUDA module that the driver can run, and point CUDA_HOME at it.")
    needed = _LIBRARY.search(said)
    which = f"that provide {needed.group()}" if needed else f"that this release of {name} was built for"
    return Remedy(ENVIRONMENT, f"Load the CUDA and cuDNN modules {which}.")


def _judge(facts: LibraryFacts, name: str, label: str) -> Result:
    user, trial = user_of(facts, name), facts.gpu_libraries.get(name, LibraryTrial())
    assert user
    program, code, statement = user
    build, step = trial.imported.value, next((one for one in trial.steps if not one.ok), None)
    if build and (step is None or (step is trial.call and trial.gpu is None and step.state == "not_run")):
        if step is None:
            where = "the GPU" if trial.libraries.value else "the CPU, which is all that this build can use"
            return passed(f"{label} {build.version} computes correctly on {where}.", brief=label)
        if facts.job.gpus:
            return skip(f"There is no GPU to try {label} on.").following(*_NO_USABLE_GPU)
        return passed(f"{label} {build.version} loads. Nothing was run, since that takes a GPU.")
    assert step
    if not (build and step.broke):
        return no_answer(f"The first call into {label}", step, trial).following(*_NO_USABLE_GPU)
    evidence = [*step.evidence(trial), *(line.strip()[-400:] for line in trial.log if _COMPLAINT.search(line))][:4]
    said, gpu = "\n".join(evidence), next((one for one in facts.gpus if one.index == trial.gpu), None)
    if needs_a_compute_node(facts, said):
        return skip(f"{label} cannot be tried here, without a GPU.")
    if HARDWARE_ERRORS.search(said):
        return fail(f"The GPU reported a hardware error to {label}.", ask_staff("test this GPU"), *evidence).following(
            *HARDWARE
        )
    if gpu and is_taken(facts, gpu, said):
        return occupied(
            facts, gpu, f"Something else has the GPU or its memory, so {label} failed.", *evidence
        ).softened()
    doubt = statement.doubt
    if name == "numba" and "cuda_kernel" not in code.habits:
        doubt = doubt or "the program does not seem to compile a kernel with it"
    if not (facts.job.gpus or (facts.job.submission and facts.job.submission.asks_for_gpus)):
        doubt = doubt or "the job needs no GPU"
    problem = "gets a wrong result" if step.state == "wrong" else "cannot use the GPU"
    summary = f"{statement.place} imports {label} {build.version}, which {problem}."
    remedy = _remedy(facts, name, build, trial, said)
    result = fail_if_certain(program, doubt, summary, remedy, *evidence, brief=f"{label} {problem}")
    return result.following(
        *(_NO_USABLE_GPU if step is trial.call else ()), *(["libs.overlap"] if _overlaps(facts, name) else [])
    )


def _overlaps(facts: LibraryFacts, name: str) -> bool:
    return any(one.package == name for one in facts.conflicts.overlaps.overlaps.value or [])


def _library_check(name: str, label: str, description: str) -> Check:
    def unused(facts: LibraryFacts) -> Result | None:
        return None if user_of(facts, name) else skip(f"The program does not use {label} on a GPU.")

    def judge(facts: LibraryFacts) -> Result:
        return _judge(facts, name, label)

    judge.__doc__ = f"{description} Before the queue, only what needs no GPU is tried."
    title = f"{label} works, if the program imports it"
    return Check(f"program.{name}", title, judge, [TRIALS[name], CUDA_WORK], [job.python], [unused])


cupy = _library_check("cupy", "CuPy", "Compiles and runs one kernel, which is when CuPy first loads NVRTC.")
onnxruntime = _library_check(
    "onnxruntime", "ONNX Runtime", "Runs a tiny model. A GPU build that silently falls back to the CPU fails."
)
numba = _library_check("numba", "Numba", "Compiles and runs one CUDA kernel, if the program imports numba.cuda.")
