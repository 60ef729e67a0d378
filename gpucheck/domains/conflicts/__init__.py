"""What is left broken in an environment: packages that overwrite each other, and stale locks."""
