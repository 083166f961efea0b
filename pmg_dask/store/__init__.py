"""Runs of embeddings, and the Zarr store that holds them."""
