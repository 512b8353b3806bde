"""Where to run it: batches of seeds, on this machine or on a cluster."""
