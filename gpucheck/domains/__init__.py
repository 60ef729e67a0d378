"""One folder for each subject: its facts, its probes' declarations, its checks and their remedies."""
