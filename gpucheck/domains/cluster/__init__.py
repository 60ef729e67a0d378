"""The checks that take more than one node."""
