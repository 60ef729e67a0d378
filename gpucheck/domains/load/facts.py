"""What each GPU did under a few seconds of load."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gpucheck.domains.cpu.facts import Share
from gpucheck.domains.cuda.facts import Memory
from gpucheck.engine.steps import NOT_RUN, NativeTask, Step

Measure = Literal["gemm", "memory", "to_gpu", "to_host"]
Spared = Literal["shared", "hung"]


class LoadLimits(Struct, omit_defaults=True, forbid_unknown_fields=True):
    seconds: Annotated[float, Meta(gt=0, le=60, description="Seconds of matrix products on each GPU.")] = 2.0
    memory_share: Annotated[
        float, Meta(ge=0.1, le=0.98, description="Share of a GPU's free memory that the pattern test covers.")
    ] = 0.9
    min_speed_share: Annotated[
        Share, Meta(description="Least share of its siblings' product and memory rates that a GPU must reach.")
    ] = 0.75
    min_copy_share: Annotated[
        Share, Meta(description="Least share of its siblings' host copy bandwidth that a GPU must reach.")
    ] = 0.4


class Reserved(Struct):
    free: int
    wanted: int
    held: int


class MemoryTest(NativeTask):
    reserved: Step[Reserved] = NOT_RUN
    patterns: Step[float] = NOT_RUN  # bytes read a second


class GemmTest(NativeTask):
    context: Step[Memory] = NOT_RUN
    start: Step[None] = NOT_RUN
    rate: Step[float] = NOT_RUN  # single-precision operations a second


class HostPath(Struct):
    near: bool | None = None  # the host buffer is on the GPU's own socket
    over_pcie: bool = True


class Bandwidth(Struct):
    to_gpu: float
    to_host: float


class PcieLink(Struct):
    """The link as it was while copies ran, and what the GPU and its slot can do."""

    generation: int
    width: int
    max_generation: int
    max_width: int
    slot_generation: int | None = None
    slot_width: int | None = None


class CopyTest(NativeTask):
    path: Step[HostPath] = NOT_RUN
    bandwidth: Step[Bandwidth] = NOT_RUN
    link: Step[PcieLink] = NOT_RUN


class GpuLoad(Struct, omit_defaults=True):
    model: str  # rates compare only between GPUs for which this is the same
    spared: Spared | None = None
    memory: MemoryTest = field(default_factory=MemoryTest)
    gemm: GemmTest = field(default_factory=GemmTest)
    copies: CopyTest = field(default_factory=CopyTest)

    @property
    def rates(self) -> dict[Measure, float]:
        """What was measured: operations a second for gemm, and bytes a second for the rest."""
        copies = self.copies.bandwidth.value
        rates: dict[Measure, float | None] = {
            "gemm": self.gemm.rate.value,
            "memory": self.memory.patterns.value,
            "to_gpu": copies.to_gpu if copies else None,
            "to_host": copies.to_host if copies else None,
        }
        return {measure: rate for measure, rate in rates.items() if rate}


class Load(Struct, omit_defaults=True):
    gpus: dict[str, GpuLoad] = {}  # by Gpu.id

    def rates(self, measure: Measure) -> dict[str, dict[str, float]]:
        """The rates of one measure, by model and then by GPU."""
        found: dict[str, dict[str, float]] = {}
        for gpu_id, gpu in self.gpus.items():
            if measure in gpu.rates:
                found.setdefault(gpu.model, {})[gpu_id] = gpu.rates[measure]
        return found
