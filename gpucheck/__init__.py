"""Preflight check for GPU jobs."""

# Nothing may be imported here: `__main__` has to put sys.path in order first.
__version__ = "0.1.0"
