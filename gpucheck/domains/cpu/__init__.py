"""The job's cores."""
