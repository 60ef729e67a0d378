"""Each GPU's health, as NVML and the kernel log report it."""
