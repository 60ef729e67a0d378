"""A few seconds of load on each GPU, under --deep. It finds gross faults; a burn-in is DCGM's work."""

import statistics
from collections.abc import Callable

from gpucheck.domains.cublas.probes import CUBLAS_WORK
from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.driver.remedies import BARE_WORK, no_nvidia_work
from gpucheck.domains.facts import EACH_GPU, Gpu, LoadFacts
from gpucheck.domains.gpu.inventory import HARDWARE
from gpucheck.domains.load.facts import GpuLoad, Measure, PcieLink, Spared
from gpucheck.domains.load.probes import COPIES, GEMM, MEMORY_TEST
from gpucheck.engine.check import check
from gpucheck.engine.results import SITE, Remedy, Result, ask_staff, evidence_from, fail, no_answer, passed, skip, warn
from gpucheck.engine.steps import Task
from gpucheck.wording import size

ALLOC_FAILED = 3
# cuBLAS's mapping and execution errors; the driver's ECC, NVLink, address, instruction, launch and unknown ones.
HARDWARE_CODES = (11, 13, 214, 220, 700, 715, 719, 999)
LEAST_HELD = 0.9  # of what the memory test wanted
LANE_BYTES = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.877e9}  # a second, by PCIe generation
MEASURES: dict[Measure, str] = {
    "gemm": "matrix products",
    "memory": "memory reads",
    "to_gpu": "copies to the GPU",
    "to_host": "copies to the host",
}
SPARED: dict[Spared, str] = {
    "shared": "No load was put on this GPU, since other work or other ranks may be using it.",
    "hung": "No load was put on this GPU, since earlier work on it hung.",
}
HOW = {"hung": "hangs", "crashed": "crashes the process", "wrong": "gives wrong results"}
# One fault shows in each later test too, and other checks may have met it first.
EARLIER = (*BARE_WORK, *HARDWARE, "cublas.product", "gpu.memory_test", "gpu.gemm")
DIAGNOSE = "test this GPU (dcgmi diag -r 3)"


def shown(measure: Measure, rate: float) -> str:
    return f"{rate / 1e12:.1f} TFLOP/s" if measure == "gemm" else f"{rate / 1e9:.1f} GB/s"


def loaded(judge: Callable[[LoadFacts, Gpu, GpuLoad], Result]) -> Callable[[LoadFacts, Gpu], Result]:
    def if_loaded(facts: LoadFacts, gpu: Gpu) -> Result:
        load = facts.load.gpus.get(gpu.id) or GpuLoad(gpu.name)
        return skip(SPARED[load.spared]) if load.spared else judge(facts, gpu, load)

    if_loaded.__doc__ = judge.__doc__
    return if_loaded


def trouble(gpu: Gpu, task: Task, doing: str, own_id: str) -> Result:
    step = next(step for step in task.steps if not step.ok)
    causes = EARLIER[: EARLIER.index(own_id)] if own_id in EARLIER else EARLIER
    no_room = step.code == cuda.OUT_OF_MEMORY or (step.code == ALLOC_FAILED and "cublas" in step.message)
    if not step.broke:
        result = no_answer(doing, step, task)
    elif no_room or step.code == cuda.UNAVAILABLE:
        fix = "Run again when nothing else uses this GPU, and with enough host memory."
        result = Result("unknown", f"{doing} could not get the GPU or its memory.", evidence_from(step), fix=fix)
    elif step.state == "error" and step.code not in HARDWARE_CODES:
        result = no_answer(doing, step, task)  # says nothing of the hardware
    else:
        where = [f"{gpu.name} at {gpu.device.bus_id}, {gpu.id}"] if gpu.device else []
        result = fail(
            f"{doing} {HOW.get(step.state, 'fails')}.", ask_staff(DIAGNOSE), *evidence_from(step, task), *where
        )
    return result.following(*causes)


@check(
    "gpu.memory_test",
    "Most of each GPU's free memory holds what is written to it",
    needs=[MEMORY_TEST],
    after=[cuda.kernel],
    unless=[no_nvidia_work],
    deep=True,
    scope=EACH_GPU,
)
@loaded
def memory_test(facts: LoadFacts, gpu: Gpu, load: GpuLoad) -> Result:
    """Writes and reads six patterns over 90% of the free memory: half on a GPU that drives a display, and at most
    1 GiB where the memory is the host's. Undecided if it cannot allocate that. A GPU that other work uses is skipped,
    here and in the other checks under load."""
    task, reserved = load.memory, load.memory.reserved.value
    if not gpu.cuda.kernel.ok:
        return skip("The driver cannot compile the test's kernels.")
    if reserved is None or (reserved.held and not task.patterns.ok):
        return trouble(gpu, task, "The memory pattern test", "gpu.memory_test")
    if not reserved.held or reserved.held < LEAST_HELD * reserved.wanted:
        summary = (
            f"The memory test could allocate only {size(reserved.held)}, of {size(reserved.free)} said to be free."
        )
        return Result("unknown", summary, fix="Run again when nothing else uses this GPU.")
    summary = f"{size(reserved.held)} of the {size(reserved.free)} that are free held every pattern."
    return passed(summary, f"read at {shown('memory', load.rates.get('memory', 0))}", brief="memory test")


@check(
    "gpu.gemm",
    "Large matrix products stay right under load",
    needs=[GEMM, CUBLAS_WORK],
    after=[cuda.memory],
    unless=[no_nvidia_work],
    deep=True,
    scope=EACH_GPU,
)
@loaded
def gemm(facts: LoadFacts, gpu: Gpu, load: GpuLoad) -> Result:
    """Multiplies 4096x4096 single-precision matrices in bare cuBLAS for two seconds, checks every entry four times,
    and records the rate. Tensor cores are not used. Skipped without a working cuBLAS."""
    if not gpu.cublas.product.ok:
        return skip("There is no working cuBLAS to load this GPU with.").following("cublas.handle", "cublas.product")
    if not load.gemm.rate.ok:
        return trouble(gpu, load.gemm, "Multiplying large matrices", "gpu.gemm")
    return passed(f"The products are right, at {shown('gemm', load.rates.get('gemm', 0))}.", brief="load")


@check(
    "gpu.copies",
    "Large copies to each GPU and back arrive intact",
    needs=[COPIES],
    after=[cuda.memory],
    unless=[no_nvidia_work],
    deep=True,
    scope=EACH_GPU,
)
@loaded
def copies(facts: LoadFacts, gpu: Gpu, load: GpuLoad) -> Result:
    """Times 64 MiB copies from and to pinned host memory, one GPU at a time, and compares the data."""
    rates = load.copies.bandwidth.value
    if rates is None:
        return trouble(gpu, load.copies, "Copying large buffers", "gpu.copies")
    there, back = shown("to_gpu", rates.to_gpu), shown("to_host", rates.to_host)
    return passed(f"Copies arrive intact, at {there} to the GPU and {back} back.")


def siblings(facts: LoadFacts, load: GpuLoad) -> list[GpuLoad]:
    return [other for other in facts.load.gpus.values() if other is not load and other.model == load.model]


def has_made_up_slot(link: PcieLink) -> bool:
    """No real slot is wider than x16. A hypervisor's port says x32, and nothing true about the slot behind it."""
    return (link.slot_width or 0) > 16


def best_link(facts: LoadFacts, load: GpuLoad, link: PcieLink) -> tuple[int, int]:
    """Where the slot is hidden, as in a virtual machine, only a sibling can show that more lanes are to be had."""
    links = [link, *filter(None, (other.copies.link.value for other in siblings(facts, load)))]
    if has_made_up_slot(link):
        return max(one.generation for one in links), max(one.width for one in links)
    width = link.slot_width or max(one.width for one in links)
    return min(link.max_generation, link.slot_generation or link.max_generation), min(link.max_width, width)


@check(
    "gpu.pcie", "Each GPU's PCIe link is at full speed and width under load", after=[copies], deep=True, scope=EACH_GPU
)
@loaded
def pcie(facts: LoadFacts, gpu: Gpu, load: GpuLoad) -> Result:
    """Reads the link while copies run, since an idle one slows down by design, and compares it with what both the GPU
    and its slot can do. Skipped where the GPU reaches the host by another way (Jetson, Grace, Power9), or where the
    link cannot be read or is not the real one, as in some virtual machines."""
    path, step, link = load.copies.path.value, load.copies.link, load.copies.link.value
    if path and not path.over_pcie:
        return skip("This GPU does not reach host memory over PCIe.")
    if link is None and step.state != "error":
        return no_answer("Reading the PCIe link", step, load.copies).following("driver.nvml")
    if link is None or not link.width or link.generation not in LANE_BYTES:
        return skip("NVML does not report this GPU's PCIe link.")
    now, fastest = f"PCIe {link.generation}.0 x{link.width}", max(load.rates["to_gpu"], load.rates["to_host"])
    if fastest > 1.1 * LANE_BYTES[link.generation] * link.width:
        return skip(f"The link is said to be {now}, but copies are faster than that could carry.")
    generation, width = best_link(facts, load, link)
    if link.generation >= generation and link.width >= width:
        return passed(f"The link is {now} under load.")
    if has_made_up_slot(link) or (not link.slot_width and link.width < width):
        able = "a sibling's link"
    else:
        able = "its slot" if link.slot_width else "the host"
    summary = f"The link is {now} under load, where the GPU and {able} can do PCIe {generation}.0 x{width}."
    remedy = Remedy(SITE, "Copies to this GPU will be slower. Ask cluster staff to check its seating and riser.")
    return warn(summary, remedy, f"copies reach {shown('to_gpu', fastest)}", brief="a PCIe link is slow")


def way_to_host(load: GpuLoad) -> tuple[object, ...]:
    link = load.copies.link.value
    return load.copies.path.value, link and (link.generation, link.width)


@check(
    "gpu.lag",
    "No GPU is much slower than its siblings",
    needs=[GEMM, MEMORY_TEST, CUBLAS_WORK],
    after=[copies],
    deep=True,
    scope=EACH_GPU,
)
@loaded
def lag(facts: LoadFacts, gpu: Gpu, load: GpuLoad) -> Result:
    """Compares the rates of products, memory reads and host copies with the median of the job's other GPUs of the same
    model. Copies are compared only between GPUs with the same link that are equally near the job's cores."""
    limits, compared, behind = facts.policy.load, [], []
    for measure, rate in load.rates.items():
        is_copy = measure in ("to_gpu", "to_host")
        alike = [other for other in siblings(facts, load) if not is_copy or way_to_host(other) == way_to_host(load)]
        if others := [other.rates[measure] for other in alike if measure in other.rates]:
            usual = statistics.median(others)
            compared.append(f"{MEASURES[measure]}: {shown(measure, rate)}, against {shown(measure, usual)}")
            behind += compared[-1:] * (rate < usual * (limits.min_copy_share if is_copy else limits.min_speed_share))
    if not compared:
        return skip("No other GPU of this model was measured.")
    if not behind:
        return passed("This GPU keeps up with its siblings.", *compared)
    fix = "A job that uses them together runs at this one's pace. Ask cluster staff to check its cooling and power."
    return warn("This GPU is much slower than its siblings.", Remedy(SITE, fix), *behind, brief="one GPU lags")
