"""The packages that the program imports."""
