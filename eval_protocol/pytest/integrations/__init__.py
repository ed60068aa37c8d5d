"""Rollout functions for trainers."""
