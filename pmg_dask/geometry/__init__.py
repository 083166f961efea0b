"""Distances, neighbours, dimension and curvature, for batches of clouds on either device."""
