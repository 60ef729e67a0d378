"""Reads a shell script, carries out only its set-up, and lists the commands that it would start."""
