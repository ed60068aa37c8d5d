"""Helpers, at the import paths that existing evals use."""
