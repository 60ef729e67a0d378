"""The typed record of what the probes saw. Checks read nothing else."""

from enum import Enum, auto

from msgspec import Struct, field

from gpucheck.facts.cpu import Cpu
from gpucheck.facts.extensions import Extensions
from gpucheck.facts.frameworks import Jax, Rpc, TensorFlow, Torch, XlaSearch
from gpucheck.facts.gpu import Cublas, CudaStart, Gpu, Nvml, NvmlGpu
from gpucheck.facts.health import Health
from gpucheck.facts.host import Host
from gpucheck.facts.jit import Jit
from gpucheck.facts.job import Job
from gpucheck.facts.libs import Libs
from gpucheck.facts.links import Links
from gpucheck.facts.load import Load
from gpucheck.facts.network import Fabric
from gpucheck.facts.node import NodeTask
from gpucheck.facts.policy import Policy
from gpucheck.facts.python import Package, Target
from gpucheck.facts.step import Bug

VERSION = 1


class Probe(Enum):
    """What a check can ask to have collected."""

    CPU = auto()
    CONTENTION = auto()
    DRIVER = auto()
    CUDA = auto()
    CUBLAS = auto()
    TORCH = auto()
    TORCH_GPU = auto()
    RPC = auto()
    RPC_OPTIMIZER = auto()
    NETWORK = auto()
    TENSORFLOW = auto()
    TENSORFLOW_GPU = auto()
    XLA_SEARCH = auto()
    XLA_COMPILE = auto()
    DEVICES = auto()
    HEALTH = auto()
    OCCUPANCY = auto()
    KERNEL_LOG = auto()
    LOAD = auto()
    PEERS = auto()
    ALL_REDUCE = auto()
    LIBS = auto()
    PACKAGES = auto()
    JAX = auto()
    JAX_GPU = auto()
    EXTENSIONS = auto()
    BF16 = auto()
    JIT = auto()
    JIT_COMPILE = auto()
    HOST = auto()
    STORAGE = auto()
    FABRIC = auto()


GPU_PROBES = {
    Probe.DRIVER,
    Probe.CUDA,
    Probe.CUBLAS,
    Probe.TORCH_GPU,
    Probe.TENSORFLOW_GPU,
    Probe.XLA_COMPILE,
    Probe.DEVICES,
    Probe.HEALTH,
    Probe.OCCUPANCY,
    Probe.KERNEL_LOG,
    Probe.LOAD,
    Probe.PEERS,
    Probe.ALL_REDUCE,
    Probe.JAX_GPU,
    Probe.BF16,
}


class Facts(Struct, omit_defaults=True):
    version: int
    job: Job
    target: Target
    policy: Policy = field(default_factory=Policy)
    system: NodeTask = field(default_factory=NodeTask)
    nvml: Nvml = field(default_factory=Nvml)
    nvml_gpus: list[NvmlGpu] = []
    cuda: CudaStart = field(default_factory=CudaStart)
    gpus: list[Gpu] = []
    cublas: Cublas = field(default_factory=Cublas)
    torch: Torch = field(default_factory=Torch)
    rpc: Rpc = field(default_factory=Rpc)
    tensorflow: TensorFlow = field(default_factory=TensorFlow)
    jax: Jax = field(default_factory=Jax)
    xla: XlaSearch = field(default_factory=XlaSearch)
    cpu: Cpu = field(default_factory=Cpu)
    health: Health = field(default_factory=Health)
    load: Load = field(default_factory=Load)
    libs: Libs = field(default_factory=Libs)
    extensions: Extensions = field(default_factory=Extensions)
    jit: Jit = field(default_factory=Jit)
    host: Host = field(default_factory=Host)
    fabric: Fabric = field(default_factory=Fabric)
    links: Links = field(default_factory=Links)
    bugs: list[Bug] = []

    def package(self, name: str) -> Package | None:
        environment = self.target.survey.environment.value
        return environment.packages.get(name) if environment else None

    def telemetry(self, gpu: Gpu) -> NvmlGpu | None:
        """NVML numbers GPUs differently from CUDA."""
        return next(
            (seen for seen in self.nvml_gpus if seen.identity.value and seen.identity.value.uuid == gpu.id), None
        )

    @property
    def amd_node(self) -> bool:
        node = self.system.node.value
        return bool(node and node.has_amd_gpu and not node.nvidia_gpus and not self.cuda.init.ok)
