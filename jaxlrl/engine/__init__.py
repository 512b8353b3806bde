"""One lifetime as pure functions, and the two drivers that run many. No input or output, and no named agent."""
