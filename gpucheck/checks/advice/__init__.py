"""Explanations and remedies that several checks share."""
