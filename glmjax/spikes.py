"""Spike times as counts."""
