"""Probes of the CPU, the job's limits, its folders and the network."""
