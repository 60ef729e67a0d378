"""Compiles the stand-in libraries against NVIDIA's headers, so that their signatures are the real ones."""

import re
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent
DRIVER_VERSION = "535.161.08"
TENSORFLOW_SONAMES = {
    "cuda10": "cudart.so.10.0 cudnn.so.7 cufft.so.10.0 curand.so.10.0 cusolver.so.10.0 cusparse.so.10.0",
    "cuda12": "cudart.so.12 cudnn.so.9 cufft.so.11 curand.so.10 cusolver.so.11 cusparse.so.12",
}


def build(out, nvidia):
    """Fills `out` with driver/, cublas10/ to cublas13/, and cuda10/ and cuda12/ for TensorFlow."""
    includes = ["-I."] + [f"-I{folder}" for folder in nvidia.glob("*/include")]

    def library(path, soname, *arguments):
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-Bsymbolic", f"-Wl,-soname,{soname}"]
        subprocess.run(["cc", *flags, *includes, "-o", out / path, *arguments], cwd=SOURCES, check=True)
        if Path(path).name != soname:
            (out / path).with_name(soname).symlink_to(Path(path).name)

    # Frameworks link to far more of the driver than they use here.
    header = (nvidia / "cuda_runtime/include/cuda.h").read_text()
    names = set(re.findall(r"CUDAAPI (cu\w+)", header)) | set(re.findall(r"\b(cu[A-Z]\w+_v\d)\b", header))
    unsupported = out / "unsupported.c"
    stub = '__attribute__((weak)) int {0}(void) {{ injected_fault("unsupported:{0}", NO_GPU); return 801; }}\n'
    unsupported.write_text('#include "scenario.h"\n' + "".join(map(stub.format, names)))

    libcuda = f"driver/libcuda.so.{DRIVER_VERSION}"
    library(libcuda, "libcuda.so.1", "cuda.c", *SOURCES.glob("cuda_*.c"), "scenario.c", "cold_start.c", unsupported)
    nvml = f"driver/libnvidia-ml.so.{DRIVER_VERSION}"
    library(nvml, "libnvidia-ml.so.1", *SOURCES.glob("nvml*.c"), "scenario.c", "cold_start.c")
    for major, suffix in ((10, "10.0"), (11, "11"), (12, "12"), (13, "13")):
        soname = f"libcublas.so.{suffix}"
        library(f"cublas{major}/{soname}", soname, f"-DCUBLAS_MAJOR={major}", "cublas.c", "scenario.c", out / libcuda)
    library("cuda12/libcublasLt.so.12", "libcublasLt.so.12", "cublas_lt.c", out / "cublas12/libcublas.so.12")
    for folder, sonames in TENSORFLOW_SONAMES.items():
        for name in sonames.split():
            source = ["cudart.c"] if name.startswith(("cudart", "cudnn")) else ["-xc", "/dev/null"]
            library(f"{folder}/lib{name}", f"lib{name}", *source)
