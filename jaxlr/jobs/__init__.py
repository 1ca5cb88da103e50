"""Whole jobs, from a table and settings to results. They print nothing."""
