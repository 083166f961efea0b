"""From results to correlations and flat tables."""
