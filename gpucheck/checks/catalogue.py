"""Every check, in the order of the report. A check is listed by being defined in one of these modules."""

from gpucheck.checks import cpu, cublas, cuda, driver, job, libdevice, rpc, tensorflow, torch
from gpucheck.checks.base import Check

MODULES = (job, driver, cuda, cublas, torch, rpc, tensorflow, libdevice, cpu)

CHECKS = {item.id: item for module in MODULES for item in vars(module).values() if isinstance(item, Check)}
GROUPS = list(dict.fromkeys(check.group for check in CHECKS.values()))
