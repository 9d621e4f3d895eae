"""Running the command line and Python, as a user does."""

import pytest

from bitwright.cli import main


def run_command(capsys, *arguments):
    """The exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code, *capsys.readouterr()
