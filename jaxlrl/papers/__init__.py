"""The papers' figures and ours. Each is its settings, a drawing function and a table, on the public API alone."""

from jaxlrl.papers.catalogue import FIGURES, reproduce

__all__ = ["FIGURES", "reproduce"]
