"""The automatic models: candidates, and the contest that chooses among them."""
