"""Names the cause in a failed job's logs. Imports nothing that needs Linux."""
