"""The libraries and packages around the frameworks."""
