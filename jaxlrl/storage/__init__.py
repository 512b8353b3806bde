"""Where to keep it: folders of results, and CSV."""
