"""Timings of the product beside its peers. docs/speed.md has the current figures."""
