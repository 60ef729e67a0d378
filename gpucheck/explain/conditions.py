"""What a signature's `when` can ask. Each condition gives evidence, or None when it is not met."""

import re
from collections.abc import Callable

from gpucheck.wording import size

_AMOUNT = r"([\d.]+) ?(bytes|B|KiB|MiB|GiB)"
_UNITS = {"bytes": 1, "B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
# A context and the libraries' kernels and workspaces lie outside torch's own count.
_OWN_OVERHEAD = 2 << 30


def _amounts(text: str, *templates: str) -> list[float]:
    matches = (match for template in templates for match in re.finditer(template.format(_AMOUNT), text))
    return [float(match[1].rstrip(".") or 0) * _UNITS[match[2]] for match in matches if match[1].count(".") < 2]


def others_hold_gpu_memory(text: str) -> str | None:
    """Work out from torch's out-of-memory message, in any of its three wordings, whether others held the GPU."""
    total = _amounts(text, "{} total capacity", "total capac[a-z]*ty of {}")
    free = _amounts(text, "{} free", "of which {} is free")
    pool_parts = ("{} already allocated", "{} cached", "{} is allocated by PyTorch", "{} is reserved by PyTorch")
    pool = _amounts(text, "{} reserved in total") or _amounts(text, *pool_parts)
    if not (total and free and pool):
        return None
    whole_process = _amounts(text, "this process has {} memory in use")
    ours = whole_process[0] if whole_process else sum(pool)
    others = total[0] - free[0] - ours
    unexplained = others if whole_process else others - min(_OWN_OVERHEAD, total[0] / 4)
    wanted = _amounts(text, "Tried to allocate {}")
    # It would have fitted without them, and they have a real share of the GPU.
    if unexplained < total[0] / 4 or (wanted and wanted[0] > free[0] + others):
        return None
    held = f"this process held {size(int(ours))} of {size(int(total[0]))}"
    return f"{held}; something else held about {size(int(others))}"


LINE_CONDITIONS: dict[str, Callable[[str], str | None]] = {"others_hold_gpu_memory": others_hold_gpu_memory}
VALUES_DIFFER = "values_differ"  # the pattern's group `value` takes several values over the logs
PERSISTS = "persists"  # it appears three times, or the log ends with it
