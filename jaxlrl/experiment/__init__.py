"""Experiments: their definition, their batches on devices and clusters, and their store."""
