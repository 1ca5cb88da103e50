"""Judging a model, its data and its gradient."""
