"""Gathers the wheels that the GPU check needs on an offline machine which has PyTorch, CuPy and pytest.

This file needs only the standard library and pip.
"""

import argparse
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
# Torch and CuPy bring these, and hold them to versions of their own.
_ON_THE_MACHINE = ("cuda-", "numpy")
# What the peers import, beside torch and Triton. The rest of what they declare is hundreds of MiB, for other kernels.
_PEERS_IMPORT = ["apache-tvm-ffi<0.2", "einops", "ninja", "nvidia-ml-py", "packaging", "requests", "tabulate"]
_TEST_WORKERS = ["pytest-xdist", "execnet"]  # without pytest itself, which the machine's own plugins depend on
_GLIBC_MINORS = range(17, 29)  # as torch's own wheels; pip matches each exactly


def download(requirements: list[str], folder: Path, target: argparse.Namespace, *options: str) -> None:
    tags = ["manylinux1", "manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={folder}", *options]
    command += [f"--python-version={target.python}", *(f"--platform={tag}_{target.machine}" for tag in tags)]
    if subprocess.run([*command, *requirements]).returncode:
        sys.exit(f"pip could not get the wheels for Python {target.python} on {target.machine}; nothing was changed")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wheels", description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path(".whl"), help="the folder (default .whl)")
    parser.add_argument("--python", default="3.12", help="the offline machine's version (default 3.12)")
    parser.add_argument("--machine", default=platform.machine(), help="its processor (default this one's)")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    own = [requirement for requirement in project["dependencies"] if not requirement.startswith(_ON_THE_MACHINE)]
    with TemporaryDirectory() as name:
        download([*own, *_PEERS_IMPORT], Path(name), options)
        download([*project["optional-dependencies"]["peers"], *_TEST_WORKERS], Path(name), options, "--no-deps")
        for wheel in Path(name).glob("*.whl"):
            if not wheel.name.startswith(_ON_THE_MACHINE):
                for other_version in options.output.glob(f"{wheel.name.partition('-')[0]}-*.whl"):
                    other_version.unlink()
                shutil.move(wheel, options.output)
    sizes = [wheel.stat().st_size for wheel in options.output.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 2**20:.0f} MiB. Bring them with the checkout, and run there:")
    print(f"python -m benchmarks.gpu_check --wheels {options.output}")


if __name__ == "__main__":
    main()
