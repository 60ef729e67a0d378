"""The paths and models that the program's arguments name."""
