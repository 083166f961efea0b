"""Exact H1 of the Vietoris–Rips filtration: a sparse graph on either device, then Ripser."""
