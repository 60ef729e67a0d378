"""Probes of torch, TensorFlow and JAX, and of what they build on."""
