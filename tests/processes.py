"""Running the command line and Python, as a user does."""

import os
import re
import subprocess
import sys

import pytest

from bitwright.cli import main


def run_command(capsys, *arguments):
    """The exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code, *capsys.readouterr()


def error_line(capsys, *arguments):
    """The message of a command that must fail with one line, and print nothing else."""
    status, text, errors = run_command(capsys, *arguments)
    assert (status, text, errors.count("\n")) == (1, "", 1), errors
    assert errors.startswith("error: ")
    return errors.removeprefix("error: ").removesuffix("\n")


def run_python(*arguments, status=0, **variables):
    """A new interpreter, with these environment variables added, that must end with `status`."""
    command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == status, done.stderr[-3000:]
    return done


def packages_imported(*arguments):
    log = run_python("-X", "importtime", *arguments).stderr
    packages = set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))
    assert "bitwright" in packages
    return packages
