"""Covariances, intervals, resampling and tests. Each refit is one more batch for the engine."""
