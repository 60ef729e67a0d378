"""Which cuBLAS the job would use, and what it did on each GPU."""

from typing import Literal

from msgspec import Struct

from gpucheck.domains.cuda.facts import Memory
from gpucheck.process.steps import NOT_RUN, NativeTask, Step, Task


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
