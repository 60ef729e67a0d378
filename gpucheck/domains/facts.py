"""The typed record of what the probes saw. Checks read nothing else."""

from enum import Enum, auto

from msgspec import Struct, field

from gpucheck.domains.cpu.facts import Cpu
from gpucheck.domains.cublas.facts import Cublas, CublasGpu
from gpucheck.domains.cuda.facts import CudaGpu, Device
from gpucheck.domains.driver.facts import CudaStart, NodeTask, Nvml
from gpucheck.domains.extensions.facts import Extensions
from gpucheck.domains.gpu.facts import Health, NvmlGpu
from gpucheck.domains.host.facts import Host
from gpucheck.domains.jax.facts import Jax
from gpucheck.domains.jit.facts import Jit
from gpucheck.domains.libdevice.facts import XlaSearch
from gpucheck.domains.libs.facts import Libs
from gpucheck.domains.links.facts import Links
from gpucheck.domains.load.facts import Load
from gpucheck.domains.network.facts import Fabric
from gpucheck.domains.policy import Policy
from gpucheck.domains.python.facts import Package, Target
from gpucheck.domains.rpc.facts import Rpc
from gpucheck.domains.tensorflow.facts import TensorFlow, TensorFlowGpu
from gpucheck.domains.torch.facts import Torch, TorchGpu
from gpucheck.process.steps import Bug
from gpucheck.schedulers.job import Job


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
