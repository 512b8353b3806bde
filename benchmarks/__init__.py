"""Timings against peers, and the studies behind the figures in the docs. See docs/speed.md."""
