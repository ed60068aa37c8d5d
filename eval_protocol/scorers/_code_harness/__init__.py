"""The program that runs a model's code and its tests.

It is imported on its own, by any Python from 3.10 on, so it uses only the standard library and relative imports.
"""

from ._supervisor import MOST_SECONDS_FORGIVEN as MOST_SECONDS_FORGIVEN, fingerprint as fingerprint, main as main
