"""A script's syntax and set-up."""
