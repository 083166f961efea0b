"""Plumbing that every other package uses."""
