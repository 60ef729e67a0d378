"""What the kernel says about GPUs, read without calling the driver."""

import ctypes
import errno
import glob
import os
import resource
from typing import Any, Dict, List, Optional

from ..host.limits import container, memory_limit
from ..runtime.files import first_match, names_in, read
from ..runtime.steps import step

_PCI = "/sys/bus/pci/devices"
_VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
_GPU_CLASSES = ("0x03", "0x12")  # display controller, processing accelerator
_NVSWITCH_CLASS = "0x0680"


def _pci_devices() -> List[Dict[str, Any]]:
    devices = []
    for address in names_in(_PCI):
        vendor = _VENDORS.get(read(f"{_PCI}/{address}/vendor").strip())
        kind = read(f"{_PCI}/{address}/class") if vendor else ""
        if kind.startswith((*_GPU_CLASSES, _NVSWITCH_CLASS)):
            link = f"{_PCI}/{address}/driver"
            driver = os.path.basename(os.readlink(link)) if os.path.islink(link) else None
            is_gpu = kind.startswith(_GPU_CLASSES)
            devices.append({"address": address, "vendor": vendor, "gpu": is_gpu, "driver": driver})
    return devices


def _module_version() -> Optional[str]:
    first_line = read("/proc/driver/nvidia/version").partition("\n")[0]
    version = first_match(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", first_line + " ")
    return version or read("/sys/module/nvidia/version").strip() or None


def _device_files() -> Dict[str, str]:
    # Opening one could block. access() tells file modes (EACCES) from the job's device cgroup (EPERM).
    libc = ctypes.CDLL(None, use_errno=True)
    states = {}
    for path in sorted(glob.glob("/dev/nvidia*") + glob.glob("/dev/kfd") + glob.glob("/dev/dxg")):
        if not os.path.isdir(path):
            states[path] = "ok"
            if libc.access(os.fsencode(path), os.R_OK | os.W_OK) != 0:
                states[path] = "withheld" if ctypes.get_errno() == errno.EPERM else "denied"
    return states


def observe() -> None:
    step(
        "node",
        lambda: {
            "pci": _pci_devices(),
            "module_version": _module_version(),
            "uvm_loaded": os.path.isdir("/sys/module/nvidia_uvm"),
            "device_files": _device_files(),
            "container": container(),
            "address_space_limited": resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY,
            "memory_limit": memory_limit(),
            "tegra": os.path.exists("/etc/nv_tegra_release"),
        },
    )
