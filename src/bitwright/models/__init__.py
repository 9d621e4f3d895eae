"""Running a model through transformers: samples, activations and evaluation.

Most of its modules load torch, so import them when they are needed, after `require_extra`.
"""

from bitwright import extras


def require_extra() -> None:
    extras.require_extra("models", "running a model")
