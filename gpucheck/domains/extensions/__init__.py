"""torch's compiled extensions, and bfloat16."""
