"""Topological parallax."""
