"""Whether something else is using this job's GPUs."""

from gpucheck.domains.cuda import checks as cuda
from gpucheck.domains.cuda.probes import DEVICES
from gpucheck.domains.driver.remedies import no_nvidia_work
from gpucheck.domains.facts import EACH_GPU, DriverFacts, Gpu
from gpucheck.domains.gpu.facts import Usage
from gpucheck.domains.gpu.inventory import job_gpu, number_of, unread
from gpucheck.domains.gpu.probes import OCCUPANCY
from gpucheck.domains.occupancy.occupants import listed_memory, listed_processes
from gpucheck.domains.occupancy.usage import failed_for_lack_of_room, judge_use
from gpucheck.engine.check import check
from gpucheck.engine.results import Result


@check(
    "gpu.occupancy",
    "No other process has a GPU's memory or compute",
    needs=[OCCUPANCY, DEVICES],
    after=[cuda.init],
    unless=[no_nvidia_work],
    scope=EACH_GPU,
)
def occupancy(facts: DriverFacts, gpu: Gpu) -> Result:
    """Read before gpucheck makes a context, and judged by the memory in use, so a process need not be visible.
    Fails when next to no memory is left or an exclusive GPU is taken, and otherwise warns. The job's own ranks, a
    display server, the page cache and sharing by MPS or Slurm shards do not count."""
    board = job_gpu(facts, gpu, number_of(facts, gpu)).nvml
    if listed_memory(facts, gpu) is None and listed_processes(facts, gpu) is None:
        return unread("memory use", board.memory).following("gpu.present")
    usage = board.usage.value or Usage()
    if board.mig.value:  # the other readings are of the whole board
        usage = Usage(shared_by=usage.shared_by)
    return judge_use(facts, gpu, usage).following("gpu.present", *failed_for_lack_of_room(facts, gpu))
