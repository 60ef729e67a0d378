"""What the kernel says about GPUs, read without calling the driver."""

import ctypes
import errno
import glob
import os
import re
import resource
from typing import Any, Dict, List, Optional

from ..host.cgroups import memory_limit
from ..runtime.files import names_in, read
from ..runtime.steps import step

PCI = "/sys/bus/pci/devices"
VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
GPU_CLASSES = ("0x03", "0x12")  # display controller, processing accelerator
NVSWITCH_CLASS = "0x0680"
CONTAINER_VARIABLES = {
    "SHIFTER_RUNTIME": "shifter",
    "CH_RUNNING": "charliecloud",
    "KUBERNETES_SERVICE_HOST": "kubernetes",
}


def pci_devices() -> List[Dict[str, Any]]:
    devices = []
    for address in names_in(PCI):
        vendor = VENDORS.get(read(f"{PCI}/{address}/vendor").strip())
        kind = read(f"{PCI}/{address}/class") if vendor else ""
        if kind.startswith((*GPU_CLASSES, NVSWITCH_CLASS)):
            link = f"{PCI}/{address}/driver"
            driver = os.path.basename(os.readlink(link)) if os.path.islink(link) else None
            devices.append(
                {"address": address, "vendor": vendor, "gpu": kind.startswith(GPU_CLASSES), "driver": driver}
            )
    return devices


def module_version() -> Optional[str]:
    first_line = read("/proc/driver/nvidia/version").partition("\n")[0]
    match = re.search(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", first_line + " ")
    return match.group(1) if match else read("/sys/module/nvidia/version").strip() or None


def device_files() -> Dict[str, str]:
    # Opening one could block. access() tells file modes (EACCES) from the job's device cgroup (EPERM).
    libc = ctypes.CDLL(None, use_errno=True)
    states = {}
    for path in sorted(glob.glob("/dev/nvidia*") + glob.glob("/dev/kfd") + glob.glob("/dev/dxg")):
        if not os.path.isdir(path):
            refused = libc.access(os.fsencode(path), os.R_OK | os.W_OK)
            states[path] = "ok" if not refused else "withheld" if ctypes.get_errno() == errno.EPERM else "denied"
    return states


def container() -> Optional[str]:
    if os.path.isdir("/.singularity.d") or {"APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"} & set(os.environ):
        return "apptainer"
    if os.path.isfile("/.lock"):  # Enroot, and so Pyxis, sets no variable, but leaves this in each root
        return "enroot"
    for variable, name in CONTAINER_VARIABLES.items():
        if variable in os.environ:
            return name
    for path, name in (("/run/.containerenv", "podman"), ("/.dockerenv", "docker")):
        if os.path.isfile(path):
            return name
    return None


def observe() -> None:
    step(
        "node",
        lambda: {
            "pci": pci_devices(),
            "module_version": module_version(),
            "uvm_loaded": os.path.isdir("/sys/module/nvidia_uvm"),
            "device_files": device_files(),
            "container": container(),
            "address_space_limited": resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY,
            "memory_limit": memory_limit(),
            "tegra": os.path.exists("/etc/nv_tegra_release"),
        },
    )
