"""Probes of the user's own program. They read its code, and never run it."""
