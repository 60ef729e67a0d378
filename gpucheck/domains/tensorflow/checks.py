"""TensorFlow, 1.14 to current: does it list each GPU, and does work really run there?"""

import re

from gpucheck.domains.cublas.probes import CUBLAS_WORK
from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.cuda.probes import CUDA_WORK
from gpucheck.domains.driver import checks as driver
from gpucheck.domains.driver.remedies import BARE_WORK, gpu_is_used, no_nvidia_work, too_new_for_driver
from gpucheck.domains.facts import EACH_GPU, FrameworkFacts, Gpu
from gpucheck.domains.frameworks.failures import explained, import_failure, work_failure
from gpucheck.domains.libs.shadowing import prepend_to_path
from gpucheck.domains.packages.changes import uses_wheelhouse
from gpucheck.domains.packages.conda_commands import create_command, missing_conda_note
from gpucheck.domains.packages.install import login_node_note
from gpucheck.domains.python import checks as job
from gpucheck.domains.python.facts import Package
from gpucheck.domains.tensorflow.probes import TENSORFLOW_IMPORT, TENSORFLOW_WORK
from gpucheck.domains.tensorflow.wheels import FIRST_WITH_CUDA_EXTRA, install_gpu_build, version_of
from gpucheck.domains.torch.wheels import pair
from gpucheck.engine.check import check
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, evidence_from, fail, no_answer, passed, skip, warn
from gpucheck.engine.steps import Task
from gpucheck.wording import listed, quote

NOT_LOADED = re.compile(r"Could not (?:dlopen|load dynamic) library '(libcu[^']+)'")
FIRST_THAT_NEEDS_NVML = (2, 21)
MIN_MULTIPROCESSORS = 8


def package_of(facts: FrameworkFacts) -> Package:
    package = facts.package("tensorflow")
    assert package
    return package


def absent(facts: FrameworkFacts) -> Result | None:
    missing = facts.target.survey.environment.ok and not facts.package("tensorflow")
    return skip("TensorFlow is not installed.", "not installed") if missing else None


def bad_xla_flags(facts: FrameworkFacts, task: Task) -> Result | None:
    """XLA ends the process over an option that it does not know."""
    for line in task.log:
        if match := re.search(r"Unknown flags? in ((?:TF_)?XLA_FLAGS).*", line):
            remedy = Remedy(
                ENVIRONMENT, "Correct or remove that option, or do without the variable:", [f"unset {match[1]}"]
            )
            return fail(f"{match[1]} holds an option that this XLA does not know, which aborts it.", remedy, match[0])
    return None


@check("tensorflow.import", "TensorFlow imports", needs=[TENSORFLOW_IMPORT], after=[job.python], unless=[absent])
def imports(facts: FrameworkFacts) -> Result:
    """Imports TensorFlow under the job's interpreter, with memory growth on so that it never fills a GPU."""
    task = facts.tensorflow.imported
    if task.build.value:
        return passed(f"TensorFlow {version_of(facts)} imports.", brief=version_of(facts))
    return bad_xla_flags(facts, task) or import_failure(facts, "tensorflow", task.build, task)


@check(
    "tensorflow.build",
    "This TensorFlow is built for CUDA",
    after=[imports, cuda.init],
    needs=[TENSORFLOW_WORK, CUDA_WORK],
    unless=[absent, no_nvidia_work],
)
def build(facts: FrameworkFacts) -> Result:
    """Fails for a CPU-only build, which is a warning beside a framework that works on the GPU."""
    found, package = facts.tensorflow.imported.build.value, package_of(facts)
    if found and found.cuda:
        return passed("This is a CUDA build.", brief=package.cuda and f"CUDA {package.cuda}")
    remedy = install_gpu_build(facts, "Install the GPU build in its place.")
    summary = f"TensorFlow {version_of(facts)} is a CPU-only build."
    return fail(summary, remedy, brief=f"{version_of(facts)} is CPU-only").softened(gpu_is_used(facts))


def supply_libraries(facts: FrameworkFacts, gpu: Gpu, missing: list[str]) -> Remedy:
    package, in_wheels = package_of(facts), gpu.tensorflow.wheel_libraries.value or {}
    if all(name in in_wheels for name in missing):
        folders = ":".join(dict.fromkeys(in_wheels[name] for name in missing))
        export = prepend_to_path("LD_LIBRARY_PATH", quote(folders))
        return Remedy(ENVIRONMENT, "They are installed where TensorFlow does not look:", [export])
    if pair(version_of(facts)) >= FIRST_WITH_CUDA_EXTRA and not uses_wheelhouse(facts):
        return install_gpu_build(facts, "Install NVIDIA's libraries with it.")
    if not (package.cuda and package.cudnn):
        return Remedy(ENVIRONMENT, "Load the CUDA and cuDNN modules that have these libraries (module avail cuda).")
    fix = f"Load modules for CUDA {package.cuda} and cuDNN {package.cudnn}"
    if pair(package.cuda) >= (12, 0):  # conda's cudatoolkit ends with CUDA 11
        return Remedy(ENVIRONMENT, f"{fix}.")
    prefix = f"~/cuda-{package.cuda}"
    create = create_command(facts, prefix, [f"cudatoolkit={package.cuda}", f"cudnn={package.cudnn}"])
    fix += f", or install them without root.{missing_conda_note(facts)}{login_node_note(facts)}"
    return Remedy(ENVIRONMENT, fix, [create, prepend_to_path("LD_LIBRARY_PATH", f"{prefix}/lib")])


def not_listed(facts: FrameworkFacts, gpu: Gpu, listed_types: list[str]) -> Result:
    log = facts.tensorflow.imported.log + gpu.tensorflow.log
    names = NOT_LOADED.findall("\n".join(log))
    missing = [name for name in dict.fromkeys(names) if not name.startswith(("libcupti", "libcuda.so"))]
    xla_only = "XLA_GPU" in listed_types
    summary = "TensorFlow lists XLA_GPU but no GPU" if xla_only else "TensorFlow lists no GPU and would run on the CPU"
    no_cure = " XLA_GPU needs only the driver; renaming the device in your code is no cure." if xla_only else ""
    brief = f"{version_of(facts)} lists {'XLA_GPU but ' * xla_only}no GPU"
    if reason := too_new_for_driver(facts, package_of(facts).cuda_major):
        remedy = install_gpu_build(facts, "Install a release that fits the driver.")
        return fail(f"{summary}: it {reason}.", remedy, brief=brief)
    if missing:
        evidence = f"could not load {listed(missing)}"
        return fail(
            f"{summary}, because CUDA libraries would not load.{no_cure}",
            supply_libraries(facts, gpu, missing),
            evidence,
            brief=brief,
        )
    complaints = [line for line in log if re.search(r"Ignoring|Skipping|failed|Could not|Cannot", line)][-3:]
    if not facts.nvml.init.ok and pair(version_of(facts)) >= FIRST_THAT_NEEDS_NVML:
        summary += ", and NVML, which it needs, does not work."
        return fail(summary, driver.mend_nvml(facts), *complaints, *evidence_from(facts.nvml.init), brief=brief)
    remedy = Remedy(ENVIRONMENT, "CUDA works outside TensorFlow. Use a TensorFlow release that supports this GPU.")
    return fail(f"{summary}.{no_cure}", remedy, *complaints, brief=brief)


@check("tensorflow.devices", "TensorFlow lists each GPU", after=[build, cuda.context], scope=EACH_GPU)
def devices(facts: FrameworkFacts, gpu: Gpu) -> Result:
    """Names the CUDA libraries that would not load when a GPU is missing from the list, or appears only as XLA_GPU."""
    task = gpu.tensorflow
    if task.devices.broke:
        remedy = Remedy(ENVIRONMENT, "Use the CUDA libraries that this TensorFlow was built for, or another release.")
        return bad_xla_flags(facts, task) or work_failure(
            facts, gpu, "tensorflow", "list its devices", task.devices, task, remedy
        )
    if task.devices.value is None:
        return no_answer("Listing TensorFlow's devices", task.devices, task).following(
            *BARE_WORK, "cublas.handle", "cublas.product"
        )
    if "GPU" not in task.devices.value:
        result = not_listed(facts, gpu, task.devices.value)
        return explained(facts, "tensorflow", task.devices, task, result) if result.owner == ENVIRONMENT else result
    sizes = [other.device.multiprocessors for other in facts.gpus if other.device]
    small = gpu.device and gpu.device.multiprocessors < min(MIN_MULTIPROCESSORS, max(sizes))
    if small and "TF_MIN_GPU_MULTIPROCESSOR_COUNT" not in facts.job.variables:
        remedy = Remedy(ENVIRONMENT, "To use it anyway:", ["export TF_MIN_GPU_MULTIPROCESSOR_COUNT=1"])
        return warn("TensorFlow ignores a GPU this small when a larger one is visible.", remedy)
    return passed(f"TensorFlow lists {listed(task.devices.value)}.")


@check(
    "tensorflow.op",
    "A TensorFlow op runs on each GPU, with the right result",
    needs=[TENSORFLOW_WORK, CUBLAS_WORK],
    after=[devices],
    scope=EACH_GPU,
)
def op(facts: FrameworkFacts, gpu: Gpu) -> Result:
    """Multiplies matrices with soft placement off, and reads the executed graph to prove that the GPU did it."""
    task = gpu.tensorflow
    if task.op.ok:
        return passed("A matrix product ran on the GPU, and is right.", brief="matmul")
    package = package_of(facts)
    fix = f"It is built for CUDA {package.cuda} and cuDNN {package.cudnn}. Use those, or a release made for this GPU."
    remedy = Remedy(ENVIRONMENT, fix)
    if too_new_for_driver(facts, package.cuda_major):
        remedy = install_gpu_build(facts, "It is too new for the driver.")
    return bad_xla_flags(facts, task) or work_failure(
        facts, gpu, "tensorflow", "multiply matrices", task.op, task, remedy
    )
