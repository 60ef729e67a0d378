"""The job's interpreter."""
