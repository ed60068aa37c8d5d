"""Rollout functions for trainers."""

__all__: list[str] = []
