"""Optional dependencies: a missing one ends in one line that says how to install it."""

from importlib.util import find_spec

from bitwright.errors import BitwrightError

# Each extra in pyproject.toml, with the modules that show it to be installed.
_MODULES = {
    "browser": ("playwright",),
    "dask": ("distributed",),
    "models": ("torch", "transformers"),
    "plot": ("matplotlib", "pandas"),
}


def require_extra(extra: str, purpose: str) -> None:
    """`purpose` begins the message, as in "plotting". Nothing is imported."""
    if missing := [name for name in _MODULES[extra] if not find_spec(name)]:
        raise BitwrightError(
            f"{purpose} needs {' and '.join(missing)}; "
            f'in a clone of bitwright, run: pip install ".[{extra}]"'
        )
