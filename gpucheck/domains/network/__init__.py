"""Interfaces, fast ports and the rendezvous."""
