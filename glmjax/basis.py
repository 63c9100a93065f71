"""Columns for designs."""
