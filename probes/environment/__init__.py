"""Probes of the job's Python and its installed packages."""
