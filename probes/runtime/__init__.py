"""What runs a probe: the supervisor, the server and the reporting of steps."""
