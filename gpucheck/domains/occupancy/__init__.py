"""Whether something else is using the job's GPUs."""
