"""What differs between two reports or bundles."""
