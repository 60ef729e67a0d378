"""A batch script's request to the scheduler."""
