"""Find the peers that tests compare against. One that is absent skips the test, or fails in CI."""

import importlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide every peer: {reason}")
    pytest.skip(reason, allow_module_level=True)


def require_module(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        missing(f"{name} is not installed")
    return importlib.import_module(name)


def require_program(name):
    return Path(shutil.which(name) or missing(f"{name} is not on PATH"))
