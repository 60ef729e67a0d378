"""Probes of NVIDIA's driver and libraries, with no framework."""
