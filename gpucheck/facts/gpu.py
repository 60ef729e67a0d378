"""The driver's libraries, and what happened on each GPU."""

from typing import Literal

from msgspec import Struct, field

from gpucheck.facts.frameworks import TensorFlowGpu, TorchGpu
from gpucheck.facts.health import Ecc, NvFabric, NvLinks, RemappedRows, Repairs, RetiredPages, Temperature
from gpucheck.facts.step import NOT_RUN, NativeTask, Step, Task

PROHIBITED_MODE, EXCLUSIVE_MODE = 2, 3


class Library(Struct):
    path: str
    real_path: str
    named_by: str | None = None  # the variable that led the loader to it


class Memory(Struct):
    free: int
    total: int


class Nvml(NativeTask):
    library: Step[Library] = NOT_RUN
    init: Step[None] = NOT_RUN
    driver_version: Step[str] = NOT_RUN
    count: Step[int] = NOT_RUN


class NvmlIdentity(Struct):
    uuid: str
    name: str


class GpuProcess(Struct):
    pid: int
    bytes: int | None = None
    mine: bool | None = None  # None when the process cannot be seen from here
    name: str | None = None
    # "job": one of this job's processes, or of gpucheck's own; "mps": the server that holds an MPS user's context
    role: Literal["job", "mps"] | None = None
    probe: bool = False  # it is one of gpucheck's own
    draws: bool = False  # it draws too, as a desktop's programs do


class MigInstance(Struct, omit_defaults=True):
    uuid: str
    gpu_instance: int | None = None
    memory: Memory | None = None
    processes: list[GpuProcess] | None = None


class Usage(Struct, omit_defaults=True):
    busy: float | None = None  # the share of the last moments in which a kernel ran
    reserved: int = 0  # bytes that the driver keeps for itself
    graphics: int = 0  # bytes held by processes that only draw, such as a display server
    holds_page_cache: bool = False  # its memory is a NUMA node, so the kernel caches files in it
    shared_by: str | None = None  # a variable that says that the job was given only a part of the GPU


class NvmlGpu(NativeTask):
    """Read before gpucheck's own work touches the GPU."""

    identity: Step[NvmlIdentity] = NOT_RUN
    memory: Step[Memory] = NOT_RUN
    processes: Step[list[GpuProcess]] = NOT_RUN
    mig: Step[bool] = NOT_RUN
    serial: Step[str] = NOT_RUN
    address: Step[str] = NOT_RUN  # domain:bus:device
    instances: Step[list[MigInstance]] = NOT_RUN  # those that this job may see
    usage: Step[Usage] = NOT_RUN
    recovery: Step[int] = NOT_RUN
    ecc: Step[Ecc] = NOT_RUN
    rows: Step[RemappedRows] = NOT_RUN
    pages: Step[RetiredPages] = NOT_RUN
    clock_events: Step[int] = NOT_RUN
    temperature: Step[Temperature] = NOT_RUN
    nvlinks: Step[NvLinks] = NOT_RUN
    fabric: Step[NvFabric] = NOT_RUN
    repairs: Step[Repairs] = NOT_RUN
    inforom: Step[None] = NOT_RUN
    persistent: Step[bool] = NOT_RUN  # the driver stays loaded between programs
    licensed: Step[bool | None] = NOT_RUN  # None unless it is a vGPU


class CudaStart(NativeTask):
    loaded_before: Step[bool] = NOT_RUN  # libcuda was in the process before the probe began
    library: Step[Library] = NOT_RUN
    version: Step[int] = NOT_RUN  # 12020 is 12.2
    init: Step[int] = NOT_RUN  # the number of visible GPUs


class Device(Struct):
    name: str
    uuid: str | None
    bus_id: str
    bytes: int
    major: int
    minor: int
    multiprocessors: int
    compute_mode: int

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor


class CudaGpu(NativeTask):
    device: Step[Device] = NOT_RUN
    context: Step[Memory] = NOT_RUN
    memory: Step[None] = NOT_RUN
    kernel: Step[None] = NOT_RUN


class CublasLibrary(Struct):
    source: Literal["wheel", "conda", "LD_LIBRARY_PATH", "system", "toolkit"]
    major: int
    path: str


class Cublas(Task):
    library: Step[CublasLibrary] = NOT_RUN
    version: Step[str] = NOT_RUN


class CublasGpu(NativeTask):
    context: Step[Memory] = NOT_RUN
    handle: Step[None] = NOT_RUN
    product: Step[None] = NOT_RUN


class Gpu(Struct, omit_defaults=True):
    index: int  # as CUDA numbers it in this job
    cuda: CudaGpu = field(default_factory=CudaGpu)
    cublas: CublasGpu = field(default_factory=CublasGpu)
    torch: TorchGpu = field(default_factory=TorchGpu)
    tensorflow: TensorFlowGpu = field(default_factory=TensorFlowGpu)

    @property
    def device(self) -> Device | None:
        return self.cuda.device.value

    @property
    def id(self) -> str:
        return (self.device and self.device.uuid) or f"cuda:{self.index}"

    @property
    def name(self) -> str:
        return self.device.name if self.device else self.torch.device.value or "GPU"
