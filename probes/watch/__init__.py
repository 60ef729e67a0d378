"""Stays beside a running job: its parent process, and the node's sampler. These run under gpucheck's own Python."""
