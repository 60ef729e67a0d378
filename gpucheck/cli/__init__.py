"""The command line: arguments only, one module a command. Heavy imports wait until a command runs."""
