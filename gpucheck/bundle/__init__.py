"""Support bundles: gathering, redaction, the ticket, the archive, and comparing two of them."""
