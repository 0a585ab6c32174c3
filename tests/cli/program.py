"""Runs the command line in this process."""

import json

from click.testing import CliRunner

from xqajit.cli import main

TOY = ["--op", "toy", "--arch", "sm_80"]


def run(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(*words, status=0):
    return json.loads(run(*words, "--json", status=status).stdout)
