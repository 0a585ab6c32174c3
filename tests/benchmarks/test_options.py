"""The commands refuse bad options before they start their work."""

import os

import pytest
from click.testing import CliRunner

from benchmarks import cli


def refusal(*arguments):
    result = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 2
    return result.output


@pytest.mark.parametrize("command", ["run --small rope", "peers --small rope", "report", "simulate rope"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("times.png", "must be the JSON file"),
        ("file/times.json", "cannot be written"),
        ("pipe", "not a regular file"),
        (".", "not a regular file"),
    ],
)
def test_an_output_that_would_lose_the_results_is_refused(tmp_path, command, name, cause):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    assert cause in refusal(*command.split(), "--output", tmp_path / name)


def test_a_warp_needs_a_profile(tmp_path):
    assert "without --profile" in refusal("simulate", "rope", "--warp", 1, "--output", tmp_path / "times.json")
