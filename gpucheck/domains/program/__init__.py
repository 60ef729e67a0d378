"""The job's command, and whether its launch fits the allocation."""
