"""Running a model through transformers: samples, activations and evaluation.

Most of its modules load torch, so import them when they are needed, after `require_extra`.
"""

from importlib.util import find_spec

from bitwright.errors import BitwrightError


def require_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise BitwrightError(
            "running a model needs torch and transformers: pip install 'bitwright[models]'"
        )
