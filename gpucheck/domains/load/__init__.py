"""A few seconds of load on each GPU, under --deep."""
