"""What can be measured, with which settings, and the engine that computes it."""
