"""Data that moves between this node's GPUs."""
