"""JAX: is its CUDA plugin there, does it really start on each GPU, and does a jitted op give the right result?"""

import re
from dataclasses import replace

from gpucheck.domains.cublas.probes import CUBLAS_WORK
from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.cuda.probes import CUDA_WORK
from gpucheck.domains.driver.remedies import BARE_WORK, gpu_is_used, no_nvidia_work, too_new_for_driver
from gpucheck.domains.facts import EACH_GPU, FrameworkFacts, Gpu
from gpucheck.domains.frameworks.failures import explained, import_failure, work_failure
from gpucheck.domains.jax.facts import JaxBuild
from gpucheck.domains.jax.probes import JAX_IMPORT, JAX_WORK
from gpucheck.domains.jax.wheels import install_gpu_build, release
from gpucheck.domains.libdevice.remedies import BLAMES_TOOLKIT, download, toolkit_error
from gpucheck.domains.python import checks as job
from gpucheck.domains.python.facts import Package
from gpucheck.domains.tensorflow.checks import bad_xla_flags
from gpucheck.engine.check import check
from gpucheck.engine.results import ENVIRONMENT, Remedy, Result, fail, no_answer, passed, skip
from gpucheck.wording import listed

TENSORFLOW_CHECKS = ("tensorflow.import", "tensorflow.devices", "tensorflow.op")


def package_of(facts: FrameworkFacts) -> Package:
    package = facts.package("jax")
    assert package
    return package


def build_of(facts: FrameworkFacts) -> JaxBuild:
    assert facts.jax.imported.build.value
    return facts.jax.imported.build.value


def absent(facts: FrameworkFacts) -> Result | None:
    missing = facts.target.survey.environment.ok and not facts.package("jax")
    return skip("JAX is not installed.", "not installed") if missing else None


@check("jax.import", "JAX imports", needs=[JAX_IMPORT], after=[job.python], unless=[absent])
def imports(facts: FrameworkFacts) -> Result:
    """Imports JAX under the job's interpreter, with preallocation off so that it never fills a GPU."""
    task = facts.jax.imported
    if task.build.value:
        return passed(f"JAX {task.build.value.version} imports.", brief=task.build.value.version)
    return bad_xla_flags(facts, task) or import_failure(facts, "jax", task.build, task)


def plugin_faults(build: JaxBuild, major: int | None) -> list[str]:
    """jaxlib ignores a plugin of any other version. A jaxlib with CUDA built in has no such parts."""
    runtime, kernels, jaxlib = f"jax-cuda{major}-pjrt", f"jax-cuda{major}-plugin", build.parts.get("jaxlib")
    if runtime in build.parts and kernels not in build.parts:
        return [f"{kernels} is not installed"]
    versions = {name: build.parts[name] for name in (kernels, runtime) if name in build.parts}
    return [
        f"{name} is {version}, and jaxlib is {jaxlib}"
        for name, version in versions.items()
        if jaxlib and release(version) != release(jaxlib)
    ]


@check(
    "jax.plugin",
    "JAX has a CUDA plugin that matches jaxlib and the driver",
    needs=[JAX_WORK, CUDA_WORK],
    after=[imports, cuda.init],
    unless=[absent, no_nvidia_work],
)
def plugin(facts: FrameworkFacts) -> Result:
    """Fails for a JAX that is CPU-only or that JAX_PLATFORMS keeps on the CPU (a warning beside a framework that works
    on the GPU), and for a plugin that is too new for the driver or of another version than jaxlib."""
    build, package = build_of(facts), package_of(facts)
    name, works = f"JAX {build.version}", any(task.op.ok for task in facts.jax.gpus.values())
    if package.build != "cuda":
        remedy = install_gpu_build(facts, "Install the plugin and NVIDIA's libraries.")
        result = fail(
            f"{name} has no CUDA plugin, and would run on the CPU.", remedy, brief=f"{build.version} is CPU-only"
        )
        return result.softened(gpu_is_used(facts))
    if variables := build.kept_off_gpu:
        settings = listed([f"{variable}={value}" for variable, value in variables.items()])
        remedy = Remedy(ENVIRONMENT, "If JAX should use the GPU:", [f"unset {' '.join(variables)}"])
        return fail(f"{settings} keeps JAX off the GPU.", remedy, brief="kept off the GPU").softened(gpu_is_used(facts))
    if (reason := too_new_for_driver(facts, package.cuda_major)) and not works:
        remedy = install_gpu_build(facts, "Install the plugin that fits the driver in its place.")
        return fail(f"{name} {reason}.", remedy, brief=f"{build.version} is too new for the driver")
    if faults := plugin_faults(build, package.cuda_major):
        summary = (
            "JAX's CUDA plugin does not match jaxlib, which then does without its linear algebra and other kernels."
        )
        remedy = install_gpu_build(facts, "Install them together.")
        return fail(summary, remedy, *faults, brief="its CUDA plugin does not match jaxlib").softened(works)
    parts = [f"{part} {version}" for part, version in build.parts.items()]
    return passed("This JAX is built for CUDA.", *parts, brief=package.cuda and f"CUDA {package.cuda}")


def start_errors(log: list[str]) -> list[str]:
    """JAX logs why its plugin did not start, and carries on with the CPU."""
    return [line for line in log if re.match(r"[\w.]*Error: ", line)][-2:]


@check("jax.backend", "JAX starts on each GPU", after=[plugin, cuda.context], scope=EACH_GPU)
def backend(facts: FrameworkFacts, gpu: Gpu) -> Result:
    """When its CUDA libraries do not load, JAX falls back to the CPU with only a line in the log."""
    task = facts.jax.gpus.get(gpu.id)
    if task is None:
        return skip("JAX was not tried on this GPU.")
    if "GPU" in (task.devices.value or []):
        return passed("JAX's default backend is the GPU.")
    if flags := bad_xla_flags(facts, task):
        shared = any(bad_xla_flags(facts, one) for one in (facts.tensorflow.imported, gpu.tensorflow))
        return flags.following(*TENSORFLOW_CHECKS) if shared else flags
    remedy = install_gpu_build(facts, "Install JAX with its CUDA libraries.")
    if task.devices.broke:
        return work_failure(facts, gpu, "jax", "start on the GPU", task.devices, task, remedy)
    if not task.devices.ok:
        return no_answer("Starting JAX on the GPU", task.devices, task).following(*BARE_WORK, "cublas.handle")
    summary = (
        f"JAX {build_of(facts).version} is built for CUDA, but does not start on the GPU and would run on the CPU."
    )
    result = fail(summary, remedy, *start_errors(task.log), brief="does not start on the GPU")
    return explained(facts, "jax", task.devices, task, result.following(*BARE_WORK))


@check(
    "jax.op",
    "A jitted JAX op runs on each GPU, with the right result",
    needs=[JAX_WORK, CUBLAS_WORK],
    after=[backend],
    scope=EACH_GPU,
)
def op(facts: FrameworkFacts, gpu: Gpu) -> Result:
    """Compiles a matrix product, checks that its result lies on the GPU, and compares every entry with NumPy's."""
    task = facts.jax.gpus[gpu.id]
    if task.op.ok:
        return passed("A jitted matrix product ran on the GPU, and is right.", brief="jitted matmul")
    remedy = install_gpu_build(facts, "Use the CUDA libraries that it was built for, or a release made for this GPU.")
    result = bad_xla_flags(facts, task) or work_failure(facts, gpu, "jax", "multiply matrices", task.op, task, remedy)
    if result.owner != ENVIRONMENT or not BLAMES_TOOLKIT.search(task.op.message):
        return result
    search = next((one for one in facts.xla.searches.value or [] if one.framework == "jax"), None)
    if search:
        fetch = download(facts, search)
        result = replace(result, fix="Give it a libdevice and ptxas of its own CUDA version:", commands=fetch.commands)
    compile_too = ["libdevice.compile"] if toolkit_error(facts.jax.xla) else []
    return result.following(*result.follows, "libdevice.file", "libdevice.ptxas", *compile_too)
