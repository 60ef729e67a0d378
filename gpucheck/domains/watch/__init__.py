"""What `run --watch` saw of a running job."""
