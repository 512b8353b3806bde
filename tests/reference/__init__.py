"""Slow float64 NumPy, written from the equations. It shares no code with the library."""
