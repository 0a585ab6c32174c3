"""NVIDIA's disassembler, which the extra `bench` installs."""

import subprocess
from tempfile import NamedTemporaryFile

from cuda import pathfinder

MISSING = "nvdisasm is missing; the extra `bench` has it"


def disassemble(cubin: bytes, *options: str) -> str | None:
    """None without nvdisasm."""
    if not (nvdisasm := pathfinder.find_nvidia_binary_utility("nvdisasm")):
        return None
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [nvdisasm, "--print-code", *options, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
