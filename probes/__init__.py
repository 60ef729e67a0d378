"""Code that observes and experiments in child processes. It reaches no verdicts.

gpucheck never imports this package: it sends the sources to an interpreter's standard input.
Only hook/ and watch/ are run from their files.
Everything here runs on Python 3.6 with the standard library and the framework under test.
watch/, host/cpu.py, nvidia/nvml.py and its importers run under gpucheck's own Python, and the last two use its dependencies.
"""
