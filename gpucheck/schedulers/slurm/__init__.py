"""Slurm: its variables, its records of a job, job steps and requeueing."""
