"""Decides which probes run, under which interpreter and when. The one place that starts processes."""
