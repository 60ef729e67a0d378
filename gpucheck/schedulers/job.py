"""What the job asked for, and the variables that shape it."""

from msgspec import Struct


class Job(Struct, omit_defaults=True):
    gpus: int  # needed on this node
    gpus_from: str | None = None  # what says so; None for "at least one"
    scheduler: str | None = None
    id: str | None = None
    granted_gpus: int | None = None
    granted_cores: int | None = None
    local_ranks: int = 1
    nodes: int = 1
    ignored_frameworks: list[str] = []  # named by --skip
    passive: bool = False  # other jobs may be running
    variables: dict[str, str] = {}  # from an allow-list, so that no secret enters a report
    assigned_gpus: list[str] = []  # to this process, by UUID or as the scheduler numbers the node's GPUs
    batch_gpus: list[str] = []  # in a Slurm step, those of the batch script that started it
    shares_gpus: bool = False  # on purpose, through MPS or Slurm's shards
    node_share: float | None = None  # of this node's CPUs
    torque: bool = False  # the kind of PBS, which words requests differently
    workers: int | None = None  # that torchrun or its kin started here, which expect a GPU each
    tasks: int = 1  # that srun started here
    rank: int = 0
    local_rank: int = 0  # LOCAL_RANK, by which a script chooses its GPU
    rank_on_node: int = 0  # as any launcher counts
    world_size: int = 1
    kubernetes: bool = False

    @property
    def under_torchrun(self) -> bool:
        return "TORCHELASTIC_RUN_ID" in self.variables

    @property
    def distributed(self) -> bool:
        return max(self.nodes, self.local_ranks, self.world_size) > 1
