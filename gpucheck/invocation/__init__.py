"""Finds the Python programs that a command or a batch script will start, through its wrappers and launchers."""
