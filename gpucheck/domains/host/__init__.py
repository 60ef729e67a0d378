"""The job's limits and folders."""
