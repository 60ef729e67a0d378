"""The job's grant and ranks, and gpucheck's own bugs."""
