"""For each check, the probe calls that repeat it without gpucheck."""

import textwrap
from dataclasses import dataclass, replace

import msgspec

from gpucheck.domains.cpu.facts import CpuLimits
from gpucheck.domains.facts import Facts
from gpucheck.domains.host.debug_variables import DEBUG_VARIABLES
from gpucheck.domains.load.facts import LoadLimits

OWN_PYTHON = "the job's own Python"
LISTS_A_GPU = 'expect("GPU" in values["devices"], "it lists no GPU")'
EXTENSIONS = ("torchvision", "torchaudio", "scatter", "sparse", "flash_attn", "xformers", "bitsandbytes", "bf16")
JIT_CALLS = {
    "triton": ("try_triton", "False"),
    "libcuda": ("try_triton", "False"),
    "nvcc": ("try_nvcc", ""),
    "compile": ("try_torch_compile", "0"),
}


@dataclass(frozen=True)
class Recipe:
    imports: str
    body: str
    needs: str = "any Python 3.6 or later"
    judged: bool = True  # otherwise it only shows what the check judged


def on_gpus(imports: str, work: str, needs: str = Recipe.needs) -> Recipe:
    return Recipe(imports, f"def work(index):\n{textwrap.indent(work, '    ')}\n\non_each_gpu(count_gpus, work)", needs)


def cublas_arguments(facts: Facts | None) -> str:
    packages = {name: facts.package(name) for name in ("torch", "tensorflow", "jax")} if facts else {}
    user, major = next(((k, v.cuda_major) for k, v in packages.items() if v and v.cuda_major), (None, None))
    driver = ((facts and facts.cuda.version.value) or 13000) // 1000
    return f"wanted={major!a}, wheels_first={user != 'tensorflow'}, driver_major={driver}"


def xla_recipe(check_id: str, facts: Facts | None, own: str) -> Recipe:
    if facts and check_id == "libdevice.compile":
        if facts.jax.xla.compile.broke or not facts.package("tensorflow"):
            return Recipe("from .frameworks.jax import compile_with_xla", "compile_with_xla(None)", own)
        return Recipe(
            "from .frameworks.tensorflow import compile_with_xla, load", "load()\ncompile_with_xla(None)", own
        )
    found = {name: facts.package(name) for name in ("tensorflow", "jax")} if facts else {}
    packages = msgspec.to_builtins({name: one for name, one in found.items() if one and one.build == "cuda"})
    return Recipe("from .frameworks.libdevice import search", f"search({packages!a})", own, judged=False)


def extension_recipe(name: str) -> Recipe:
    module = {"scatter": "torch_scatter", "sparse": "torch_sparse"}.get(name, name)
    work = "try_bf16(index)" if name == "bf16" else f"try_extension({module!a}, index)"
    return on_gpus("from .frameworks.extensions import try_bf16, try_extension", work, OWN_PYTHON)


def jit_recipe(name: str) -> Recipe:
    if name == "cache":
        body = 'examine_cache("TRITON_CACHE_DIR")\nexamine_cache("TORCHINDUCTOR_CACHE_DIR")'
        return Recipe("from .frameworks.compile_caches import examine_cache", body, OWN_PYTHON, judged=False)
    function, arguments = JIT_CALLS.get(name, ("try_toolchain", ""))
    return Recipe(
        f"from .frameworks.jit import {function}", f"{function}({arguments})", OWN_PYTHON, judged=name != "nvcc"
    )


def gpu_recipe(name: str, facts: Facts | None) -> Recipe:
    limits, library = (facts.policy.load, facts.cublas.library.value) if facts else (LoadLimits(), None)
    match name:
        case "xid":
            return Recipe("from .nvidia.kernel_log import read_xids", "read_xids()", judged=False)
        case "memory_test":
            return on_gpus("from .nvidia.memtest import sweep", f"sweep(index, {limits.memory_share})")
        case "gemm" | "lag" if library:
            work = f"measure_rate(index, {library.path!a}, {limits.seconds})"
            return replace(on_gpus("from .nvidia.gemm import measure_rate", work), judged=name == "gemm")
        case "copies" | "pcie":
            work = 'measure_copies(index, identify(Driver(), index)["bus_id"])'
            imports = "from .nvidia.cuda import identify\nfrom .nvidia.libcuda import Driver\nfrom .nvidia.transfer import measure_copies"
            return replace(on_gpus(imports, work), judged=name == "copies")
    body = 'system()\nfor index in range(values["count"]):\n    in_processes(lambda: read_gpu(index, True, True))\n'
    body += "failures.clear()  # a healthy GPU also refuses the readings that it does not support"
    imports = "from .nvidia.nvml import system\nfrom .runtime.standalone import failures\nfrom .nvidia.telemetry import read_gpu"
    return Recipe(imports, body, "a Python with nvidia-ml-py and psutil", judged=False)


def link_recipe(name: str, facts: Facts | None) -> Recipe:
    gpus = max(2, len(facts.gpus) if facts else 0)
    if name == "peers":
        return Recipe("from .nvidia.peers import copy_between", f"copy_between(list(range({gpus})), 30)")
    body = f"""def part(rank):
    meeting = "file://" + os.environ["TMPDIR"] + "/meeting"
    return lambda: take_part("nccl", rank, {gpus}, meeting, rank, 8 << 20, 30, loopback=True)

in_processes(*map(part, range({gpus})))"""
    return Recipe("import os\nfrom .frameworks.allreduce import take_part", body, OWN_PYTHON)


def recipe_for(check_id: str, subject: str | None, facts: Facts | None) -> Recipe:
    """Outside values enter the code only as literals."""
    own = OWN_PYTHON
    match check_id.partition(".")[::2]:
        case "driver", "nvml":
            return Recipe("from .nvidia.nvml import system", "system()", "a Python with nvidia-ml-py")
        case "driver", _:
            return Recipe("from .nvidia.node import observe", "observe()\ncount_gpus()")
        case "cublas", _:
            work = f'load({cublas_arguments(facts)})\nexpect(loaded, "no cuBLAS was found")\n'
            return on_gpus(
                "from .nvidia.cublas import exercise, load, loaded", work + "if loaded:\n    exercise(index)", own
            )
        case ("torch" | "tensorflow") as name, "import":
            return Recipe(f"from .frameworks.{'pytorch' if name == 'torch' else name} import load", "load()", own)
        case "torch", name if name in EXTENSIONS:
            return extension_recipe(name)
        case "gpu", name:
            return gpu_recipe(name, facts)
        case "jit", name:
            return jit_recipe(name)
        case "jax", _:
            return Recipe("from .frameworks.jax import exercise, load", "load()\nexercise(None)\n" + LISTS_A_GPU, own)
        case "libs", "wheels" | "requirements":
            return Recipe("from .environment.distributions import examine", "examine(True)", own, judged=False)
        case "libs", _:
            used = next((name for name in ("torch", "tensorflow", "jax") if facts and facts.package(name)), "torch")
            return recipe_for(f"{used}.op", None, facts)
        case "host", "space" | "write":
            body = 'for role in ("temporary", "cache", "working"):\n    in_processes(lambda: examine(role, 20))'
            return Recipe("from .host.storage import examine", body, judged=check_id == "host.write")
        case "host", _:
            return Recipe("from .host.limits import observe", f"observe({list(DEBUG_VARIABLES)!a})", judged=False)
        case "network", ("peers" | "allreduce") as name:
            return link_recipe(name, facts)
        case "network", _:
            body = "observe()\ntransports()\nown_name()"
            return Recipe("from .host.network import observe, own_name, transports", body, judged=False)
        case "job", "request" | "mask" | "ranks":
            return Recipe("", "count_gpus()", judged=False)
        case "torch", _:
            return on_gpus("from .frameworks.pytorch import exercise, load", "load()\nexercise(index)", own)
        case "tensorflow", _:
            uuid = subject if facts and len(facts.gpus) > 1 and ":" not in (subject or "") else None
            body = f'load()\nexercise({uuid!a})\nexpect("GPU" in values["devices"], "TensorFlow lists no GPU")'
            return Recipe("from .frameworks.tensorflow import exercise, load", body, own)
        case "rpc", "interfaces" | "rendezvous":
            return Recipe("from .host.network import observe", "observe()", judged=False)
        case "rpc", name:
            deep = name == "optimizer"
            body = f"in_processes(lambda: worker(0, deep={deep}), lambda: worker(1, deep={deep}))"
            return Recipe("from .frameworks.rpc import worker", body, own)
        case "libdevice", _:
            return xla_recipe(check_id, facts, own)
        case "cpu", name:
            least = (facts.policy.cpu if facts else CpuLimits()).min_share
            body = f"measure({facts.job.granted_cores if facts else None!a}, contention=True)\n"
            body += f'expect(values["windows"][-1]["share"] >= {least}, "the cores are shared with other work")'
            return Recipe("from .host.cpu import measure", body, "a Python with psutil", judged=name == "contention")
        case "job", _:
            return Recipe("from .environment.survey import survey", "survey()", own)
    return on_gpus("from .nvidia.cuda import exercise", "exercise(index)")
