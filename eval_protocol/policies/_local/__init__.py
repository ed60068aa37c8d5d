"""Models that run in this process. Only `sampler`, `batch`, `sequence` and `loading` import torch."""
