"""Runs inside the job's own Python, under `run --watch` and `debug`. It must never be what breaks the job.

gpucheck copies this package into the run's folder as `_gpucheck`, with sitecustomize.py beside it on PYTHONPATH.
"""
