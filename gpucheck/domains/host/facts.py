"""The limits that the job runs under, and the folders that it writes to."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gpucheck.engine.steps import NOT_RUN, Step, Task

Amount = Annotated[float, Meta(ge=0, le=1e6)]
Count = Annotated[int, Meta(ge=0)]
Role = Literal["temporary", "cache", "working", "HF_HOME", "TORCH_HOME"]
OPTIONAL_ROLES = ("HF_HOME", "TORCH_HOME")  # tried only where these variables are set


class HostLimits(Struct, omit_defaults=True, forbid_unknown_fields=True):
    min_memory_gib: Annotated[Amount, Meta(description="Least memory limit for a job that uses a GPU.")] = 10.0
    memory_per_gpu_gib: Annotated[Amount, Meta(description="Least memory limit for each GPU.")] = 4.0
    min_available_gib: Annotated[Amount, Meta(description="Least memory that the node must have left.")] = 1.0
    min_shm_mib: Annotated[Count, Meta(description="Least free space in /dev/shm.")] = 512
    min_open_files: Annotated[Count, Meta(description="Least limit on open files.")] = 1024
    processes_per_gpu: Annotated[Count, Meta(description="Processes and threads to allow for each GPU.")] = 200
    min_locked_mib: Annotated[Count, Meta(description="Least locked-memory limit where RDMA is used.")] = 1024
    min_free_gib: Annotated[Amount, Meta(description="Least free space in each folder that the job writes to.")] = 1.0
    min_free_inodes: Annotated[Count, Meta(description="Least number of files that each must have room for.")] = 1000
    storage_seconds: Annotated[
        float, Meta(gt=0, le=3600, description="Time after which a silent file system counts as hung.")
    ] = 20.0


class HostMemory(Struct):
    total: int
    available: int | None
    limit: int | None  # the cgroup's, if that is less than the total


class Limit(Struct):
    """None is no limit."""

    soft: int | None
    hard: int | None


class Processes(Struct):
    limit: Limit
    left_in_cgroup: int | None


class Space(Struct):
    """None where the file system does not say."""

    device: int
    writable: bool
    total: int | None
    free: int | None
    free_inodes: int | None


class Limits(Task):
    container: Step[str] = NOT_RUN
    debug_variables: Step[dict[str, str]] = NOT_RUN
    memory: Step[HostMemory] = NOT_RUN
    open_files: Step[Limit] = NOT_RUN
    processes: Step[Processes] = NOT_RUN
    locked_memory: Step[Limit] = NOT_RUN
    shm: Step[Space] = NOT_RUN


class Location(Struct):
    path: str
    named_by: str | None = None


class Folder(Task):
    location: Step[Location] = NOT_RUN  # ok without a value where an optional variable is not set
    space: Step[Space] = NOT_RUN  # `code` is errno, here and below
    write: Step[None] = NOT_RUN
    socket_fits: Step[bool] = NOT_RUN  # only for the temporary directory


class Host(Struct, omit_defaults=True):
    limits: Limits = field(default_factory=Limits)
    folders: dict[Role, Folder] = {}
