"""Code that observes and experiments in child processes. It reaches no verdicts.

gpucheck never imports this package: it sends the sources to an interpreter's standard input.
Everything here runs on Python 3.6 with the standard library and the framework under test.
Only `nvml` and `cpu`, which run under gpucheck's own Python, use its dependencies.
"""
