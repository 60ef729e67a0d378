"""What a signature's `when` can ask. Each condition gives evidence, or None when it is not met."""

import re
from collections.abc import Callable

from gpucheck.wording import size

AMOUNT = r"([\d.]+) ?(bytes|B|KiB|MiB|GiB)"
UNITS = {"bytes": 1, "B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
# A context and the libraries' kernels and workspaces lie outside torch's own count.
OWN_OVERHEAD = 2 << 30


def amounts(text: str, *templates: str) -> list[float]:
    matches = (match for template in templates for match in re.finditer(template.format(AMOUNT), text))
    return [float(match[1].rstrip(".") or 0) * UNITS[match[2]] for match in matches if match[1].count(".") < 2]


def others_hold_gpu_memory(text: str) -> str | None:
    """torch has worded this message three ways since 1.0."""
    total = amounts(text, "{} total capacity", "total capac[a-z]*ty of {}")
    free = amounts(text, "{} free", "of which {} is free")
    pool = amounts(text, "{} reserved in total") or amounts(
        text, "{} already allocated", "{} cached", "{} is allocated by PyTorch", "{} is reserved by PyTorch"
    )
    if not (total and free and pool):
        return None
    whole_process = amounts(text, "this process has {} memory in use")
    ours = whole_process[0] if whole_process else sum(pool)
    others = total[0] - free[0] - ours
    unexplained = others if whole_process else others - min(OWN_OVERHEAD, total[0] / 4)
    wanted = amounts(text, "Tried to allocate {}")
    # It would have fitted without them, and they have a real share of the GPU.
    if unexplained < total[0] / 4 or (wanted and wanted[0] > free[0] + others):
        return None
    return (
        f"this process held {size(int(ours))} of {size(int(total[0]))}; something else held about {size(int(others))}"
    )


LINE_CONDITIONS: dict[str, Callable[[str], str | None]] = {"others_hold_gpu_memory": others_hold_gpu_memory}
VALUES_DIFFER = "values_differ"  # the pattern's group `value` takes several values over the logs
PERSISTS = "persists"  # it appears three times, or the log ends with it
