"""All that gpucheck knows of batch schedulers, and of launchers such as torchrun."""
