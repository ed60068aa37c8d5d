"""Helpers, at the import paths that existing evals use."""

__all__: list[str] = []
