"""Turning whatever a user calls a model into a test of membership."""
