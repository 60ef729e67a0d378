class UsageError(Exception):
    """Bad input. The message is the one line that the user sees."""
