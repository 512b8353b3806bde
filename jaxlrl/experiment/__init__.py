"""What to run: the cases, the programs that they share, and the shape of their results."""
