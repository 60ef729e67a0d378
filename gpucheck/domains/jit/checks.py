"""What Triton, torch.compile and extension builds need. The job may compile nothing, so these are warnings."""

import re
from dataclasses import replace
from typing import Any

from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.driver.remedies import capability, cuda_version, no_nvidia_work
from gpucheck.domains.extensions.trials import TORCH_ON_GPU, not_tried, trial_failure
from gpucheck.domains.facts import JitFacts
from gpucheck.domains.gpu.probes import DRIVER
from gpucheck.domains.jit.facts import Cache, Nvcc
from gpucheck.domains.jit.probes import CACHES, JIT_TOOLS, NVCC, TORCH_COMPILE, TRITON
from gpucheck.domains.jit.toolchain import get_compiler, get_headers, move_caches, show_libcuda
from gpucheck.domains.python import checks as job
from gpucheck.domains.torch import checks as torch
from gpucheck.domains.torch.wheels import covers, pair
from gpucheck.engine.check import check
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, evidence_from, fail, no_answer, passed, skip
from gpucheck.engine.steps import Step, Task
from gpucheck.wording import listed, quote

TOOLS = ("jit.compiler", "jit.headers", "jit.triton", "jit.libcuda")
NOT_INSTALLED = skip("Neither torch nor Triton is installed.", "not installed")
MATCHING_TRITON = (
    "Install the Triton that this torch declares, by installing the same torch again with its dependencies."
)


def has_triton(facts: JitFacts) -> bool:
    return bool(facts.jit.triton_package.folder.value)


def nothing_compiles(facts: JitFacts) -> Result | None:
    package = facts.package("torch")
    if has_triton(facts) or not facts.target.survey.environment.ok:
        return None
    if package and package.version and pair(package.version) < (2, 0):
        return skip(f"torch {package.version} has no torch.compile, and Triton is not installed.", "not installed")
    return None if package else NOT_INSTALLED


def no_triton_work(facts: JitFacts) -> Result | None:
    absent = facts.jit.triton_package.folder.ok and not has_triton(facts)
    return nothing_compiles(facts) or (skip("Triton is not installed.") if absent else no_nvidia_work(facts))


def trouble(summary: str, remedy: Remedy, step: Step[Any], task: Task, brief: str) -> Result:
    evidence = [line.removeprefix("ToolError: ") for line in evidence_from(step, task)]
    return fail(summary, remedy, *evidence, brief=brief).softened()


@check("jit.compiler", "C and C++ compilers work", needs=[*JIT_TOOLS], after=[job.python], unless=[nothing_compiles])
def compiler(facts: JitFacts) -> Result:
    """Builds a small library with the C compiler that Triton takes (CC, gcc, then clang), and starts the C++ compiler
    that torch takes (CXX, then g++ or c++)."""
    tools = facts.jit.toolchain
    steps = {"CC": tools.c, "CXX": tools.cxx} if facts.package("torch") else {"CC": tools.c}
    if broken := [variable for variable, step in steps.items() if step.broke]:
        languages = listed(["C" if variable == "CC" else "C++" for variable in broken], "or")
        stops = "Triton, torch.compile" if "CC" in broken else "torch.compile of CPU code"
        remedy = get_compiler(facts, broken, tools.c.message + tools.cxx.message)
        summary = f"There is no working {languages} compiler, so {stops} and extension builds will fail."
        result = trouble(summary, remedy, steps[broken[0]], tools, f"no working {languages} compiler")
        return result.following("host.space") if "No space left" in tools.c.message else result
    if unanswered := [step for step in steps.values() if not step.ok]:
        return no_answer("Trying the compilers", unanswered[0], tools)
    return passed("The compilers work.", *(str(step.value) for step in steps.values()), brief="compiler")


@check(
    "jit.headers", "Python's C headers are installed", needs=[*JIT_TOOLS], after=[job.python], unless=[nothing_compiles]
)
def headers(facts: JitFacts) -> Result:
    """Has the compiler include Python.h. A system Python often lacks it, and so does every venv made from one."""
    tools = facts.jit.toolchain
    if tools.headers.ok:
        return passed("Python.h is found.", brief="Python.h")
    if tools.headers.state != "error":
        step = tools.headers
        return no_answer("Looking for Python.h", step, tools).following("jit.compiler")
    summary = (
        f"Python.h is missing from {tools.include.value} or cannot be used, "
        "so Triton, torch.compile and extension builds will fail."
    )
    return trouble(summary, get_headers(facts), tools.headers, tools, "no Python.h")


@check("jit.triton", "Triton imports", needs=[TRITON, *JIT_TOOLS], after=[job.python], unless=[no_triton_work])
def triton(facts: JitFacts) -> Result:
    """torch.compile needs Triton for every GPU kernel."""
    task = facts.jit.triton
    if task.version.ok:
        return passed(f"Triton {task.version.value} imports.", brief=f"Triton {task.version.value}")
    if not task.version.broke:
        return no_answer("Importing Triton", task.version, task).following("jit.compiler")
    command = f"{quote(facts.target.path)} -X faulthandler -c 'import triton'"
    remedy = Remedy(ENVIRONMENT, f"{MATCHING_TRITON} This shows the whole error:", [command])
    return trouble("`import triton` fails.", remedy, task.version, task, "Triton does not import")


@check("jit.libcuda", "Triton can link to the driver's library", after=[triton, cuda.init], unless=[no_triton_work])
def libcuda(facts: JitFacts) -> Result:
    """Runs the installed Triton's own search, and links against what it finds. That search trusts ldconfig's cache,
    which in a container often lacks the libcuda that the loader finds."""
    task = facts.jit.triton
    if task.search.broke:
        summary = "The driver works, but Triton's search does not find libcuda, so Triton and torch.compile will fail."
        return trouble(summary, show_libcuda(facts), task.search, task, "Triton cannot find libcuda")
    if task.search.ok and task.search.value is None:
        return skip("This Triton has no search for libcuda that gpucheck knows.")
    if task.link.ok:
        return passed("Triton finds libcuda, and it links.", *(task.search.value or []), brief="libcuda")
    if facts.jit.toolchain.c.broke:
        return skip("Linking needs a C compiler.").following("jit.compiler")
    if not task.link.broke:
        return no_answer("Linking to libcuda", task.link if task.search.ok else task.search, task)
    summary = "The linker does not find libcuda where Triton looks for it, so Triton and torch.compile will fail."
    return trouble(summary, show_libcuda(facts), task.link, task, "Triton cannot link to libcuda")


def no_cuda_torch(facts: JitFacts) -> Result | None:
    package = facts.package("torch")
    if package and not torch_cuda(facts):
        return skip("This torch is not a CUDA build, so it needs no nvcc.")
    return nothing_compiles(facts) if not package and not has_triton(facts) else torch.absent(facts)


def torch_cuda(facts: JitFacts) -> str | None:
    build, package = facts.torch.imported.build.value, facts.package("torch")
    return (build and build.cuda) or (package.cuda if package else None)


def ptx_too_new(facts: JitFacts, found: Nvcc, version: str) -> Result | None:
    """A driver runs machine code from any toolkit of its major version, but no PTX from a newer toolkit."""
    driver = cuda_version(facts.cuda.version.value or 0)
    if not facts.cuda.version.value or pair(version) <= pair(driver):
        return None
    newer = f"nvcc {version} is newer than the driver (CUDA {driver})"
    numbers = re.findall(r"(\d+)\.(\d)([af]?)", found.architectures or "")
    machine_code = " ".join(f"sm_{major}{minor}{suffix}" for major, minor, suffix in numbers)
    for gpu in facts.gpus:
        if numbers and gpu.device and not covers(machine_code, gpu.device.capability):
            summary = (
                f"{newer}, and TORCH_CUDA_ARCH_LIST leaves out the {capability(gpu)}: what it builds will not run."
            )
            wanted = ";".join([*(f"{a}.{b}{c}" for a, b, c in numbers), "{}.{}".format(*gpu.device.capability)])
            fix = f"Rebuild your extensions with machine code for this GPU, or with a toolkit no newer than {driver}."
            remedy = Remedy(ENVIRONMENT, fix, [f"export TORCH_CUDA_ARCH_LIST={quote(wanted)}"])
            return fail(summary, remedy, found.path, brief="nvcc's PTX is too new for the driver").softened()
    note = f"{newer}: build machine code for these GPUs, since the driver refuses its PTX"
    return passed(f"nvcc {version} fits torch.", found.path, note, brief=f"nvcc {version}")


@check(
    "jit.nvcc",
    "nvcc fits torch and the driver",
    needs=[NVCC, *JIT_TOOLS, *DRIVER],
    after=[job.python],
    unless=[no_cuda_torch],
)
def nvcc(facts: JitFacts) -> Result:
    """torch refuses to build a CUDA extension with an nvcc of another major version. Only such builds need nvcc, so
    having none is a skip, and so is an unfitting /usr/local/cuda that no variable names. An nvcc newer than the driver
    is a warning where TORCH_CUDA_ARCH_LIST would leave a GPU with PTX alone."""
    task, wanted = facts.jit.nvcc, torch_cuda(facts) or ""
    fix = f"To build CUDA extensions, load a CUDA {pair(wanted)[0]} toolkit (module avail cuda), or install conda's "
    remedy = Remedy(ENVIRONMENT, fix + f"cuda-toolkit={wanted}, and set CUDA_HOME to it.")
    found = task.found.value
    if task.found.broke:
        return trouble("The nvcc that torch would use does not run.", remedy, task.found, task, "nvcc does not run")
    if not task.found.ok:
        return no_answer("Asking nvcc for its version", task.found, task).following("jit.compiler")
    if found is None:
        return replace(skip("There is no nvcc, which only CUDA extension builds need.", "no nvcc"), fix=remedy.fix)
    if found.version is None:
        return skip(f"{found.path} does not say which release it is.")
    if pair(found.version)[0] != pair(wanted)[0]:
        summary = f"nvcc is CUDA {found.version} and torch is built for {wanted}, so CUDA extension builds will fail."
        if found.named_by == "default":
            return Result("skip", f"{summary} Nothing in the job names this toolkit.", [found.path], fix=remedy.fix)
        evidence = f"{found.path}, from {found.named_by}"
        return fail(summary, remedy, evidence, brief=f"nvcc {found.version} does not fit torch").softened()
    fits = passed(f"nvcc {found.version} fits torch.", found.path, brief=f"nvcc {found.version}")
    return ptx_too_new(facts, found, found.version) or fits


def cache_fault(facts: JitFacts, cache: Cache) -> str | None:
    storage = cache.storage.value
    if any(step.state == "hung" for step in cache.steps):
        return "is on a file system that does not answer"
    if any(step.broke for step in cache.steps):
        return "cannot be used"
    if storage and storage.refusal:
        return f"cannot be written ({storage.refusal})"
    if storage and storage.noexec:
        return "is on a noexec mount, where compiled code cannot be loaded"
    if storage and storage.on_nfs and facts.job.nodes > 1:
        return f"is on NFS, where the job's {facts.job.nodes} nodes will race to replace the same files"
    return None


@check(
    "jit.cache",
    "Compiled code has a usable cache",
    needs=[CACHES, *JIT_TOOLS],
    after=[job.python],
    unless=[nothing_compiles],
)
def cache(facts: JitFacts) -> Result:
    """The caches of Triton and torch.compile, and that of torch's extensions if it exists, must take a write, allow
    code to be loaded, and not be on NFS in a job of several nodes."""
    caches = facts.jit.caches
    faults = {variable: fault for variable, one in caches.items() if (fault := cache_fault(facts, one))}
    if faults:
        evidence = [f"{caches[variable].folder.value or variable} {fault}" for variable, fault in faults.items()]
        evidence += [step.message for name in faults for step in caches[name].steps if step.state == "crashed"][:1]
        summary = f"A cache for compiled code {next(iter(faults.values()))}."
        result = fail(summary, move_caches(facts, list(faults)), *evidence, brief="unfit cache folder").softened()
        return result.following("host.write") if all(caches[variable].stuck for variable in faults) else result
    for one in caches.values() or [Cache()]:
        if not one.folder.ok or (one.folder.value and not one.storage.ok):
            step = one.storage if one.folder.ok else one.folder
            return no_answer("Writing to the caches for compiled code", step, one).following("jit.compiler")
    folders = [one.folder.value for one in caches.values() if one.folder.value]
    return passed("The caches for compiled code are usable.", *folders, brief="cache")


def compile_remedy(message: str) -> Remedy:
    if "too old" in message:
        return Remedy(ENVIRONMENT, "Request a newer GPU, or run without torch.compile (TORCHDYNAMO_DISABLE=1).")
    return Remedy(ENVIRONMENT, f"{MATCHING_TRITON} Or run without torch.compile (TORCHDYNAMO_DISABLE=1).")


@check(
    "jit.compile",
    "Triton and torch.compile really compile",
    needs=[TORCH_COMPILE, *JIT_TOOLS, *TORCH_ON_GPU],
    after=[job.python, cuda.init],
    unless=[nothing_compiles],
    deep=True,
)
def real_compile(facts: JitFacts) -> Result:
    """Has Triton build and load its C module, then runs a function through torch.compile on one GPU (on the CPU
    under --gpus 0) and checks the result. Both start from empty caches, which are removed."""
    task, trial = facts.jit.triton, facts.jit.compiled
    if "failed to map segment" in task.helper.message + (trial.op.message if trial else ""):
        return skip("gpucheck compiles in TMPDIR, where code may not be loaded (noexec). Point it elsewhere to try.")
    if task.helper.broke and not facts.amd_node:
        summary, remedy = "Triton cannot build and load its C module.", compile_remedy(task.helper.message)
        return trouble(summary, remedy, task.helper, task, "Triton cannot compile").following(*TOOLS)
    if trial is None:
        if facts.package("torch") and (has_triton(facts) or not facts.job.gpus):
            result = not_tried("torch.compile")
            return result.following("torch.import", *result.follows)
        if task.helper.ok:
            return passed("Triton builds and loads its C module. Without torch, no kernel was run.", brief="compiles")
        reason = (
            "Triton compiled nothing." if has_triton(facts) else "torch.compile needs Triton on a GPU, and has none."
        )
        return skip(reason).following(*TOOLS)
    if trial.op.ok and not trial.op.value:
        return skip("torch.compile is switched off in this environment, as by TORCHDYNAMO_DISABLE.")
    if trial.op.ok:
        where = "CPU" if trial.gpu is None else "GPU"
        return passed(f"torch.compile works on the {where}, with the right result.", brief="torch.compile")
    problem = "gives wrong results" if trial.op.state == "wrong" else "fails"
    remedy, brief = compile_remedy(trial.op.message), f"torch.compile {problem}"
    result = trial_failure(facts, trial, "torch.compile", f"{brief}.", remedy, brief)
    return result if trial.op.state == "wrong" else result.following(*result.follows, *TOOLS)
