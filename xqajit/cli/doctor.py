"""xqajit doctor"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import click

from xqajit.cli import options, output
from xqajit.errors import CompileError, Error
from xqajit.jit import compilers, nvrtc, settings
from xqajit.jit.arch import Arch
from xqajit.jit.bundle import Bundle
from xqajit.jit.store import Store
from xqajit.runtime import devices
from xqajit.runtime.cupy_import import import_cupy

_DRIVER_FOR_CUDA = {12: 525, 13: 580}


class Finding(NamedTuple):
    status: Literal["ok", "note", "fault"]
    detail: str
    fix: str | None = None


@click.command()
@options.cache_dir
@options.as_json
def doctor(cache_dir: str | None, as_json: bool) -> None:
    """Check the driver, NVRTC, CuPy, the cache and the bundles.

    Each fault comes with its fix, and makes the exit status 1. Having no GPU is no fault.
    """
    findings = [(name, _run(check)) for name, check in _checks(cache_dir)]
    if as_json:
        output.print_json([{"check": name, **finding._asdict()} for name, finding in findings])
    else:
        for name, finding in findings:
            click.echo(f"{finding.status:<7}{name:<11}{finding.detail}")
            if finding.fix:
                click.echo(f"{'':<18}fix: {finding.fix}")
    sys.exit(int(any(finding.status == "fault" for _, finding in findings)))


def _checks(cache_dir: str | None) -> Iterator[tuple[str, Callable[[], Finding]]]:
    yield from {"driver": _driver, "NVRTC": _nvrtc, "CuPy": _cupy, "compiling": _compiling}.items()
    yield "cache", partial(_cache, cache_dir)
    for location in settings.bundles():
        yield "bundle", partial(_bundle, location)


def _run(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except Error as error:  # which says what to do
        return Finding("fault", str(error))


def _extra() -> str:
    """Returns the pip extra that suits the driver."""
    return "cu12" if 0 < devices.probe().cuda_version < 13000 else "cu13"


def _driver() -> Finding:
    driver = devices.probe()
    if not driver.archs:
        fix = "to use a GPU, install a driver (525 or later), and check CUDA_VISIBLE_DEVICES and a container's --gpus"
        return Finding("note", f"{driver.problem}; compiling and the emulator work without one", fix)
    detail = f"CUDA {driver.cuda_version // 1000}.{driver.cuda_version % 1000 // 10}, with {', '.join(driver.archs)}"
    if driver.cuda_version < 12000:
        return Finding("fault", detail, "install driver 525 or later")
    if any(int(arch.removeprefix("sm_")) < 80 for arch in driver.archs):
        return Finding("fault", detail, "xqajit needs sm_80 or later; hide older GPUs with CUDA_VISIBLE_DEVICES")
    return Finding("ok", detail)


def _nvrtc() -> Finding:
    install = f"pip install '.[{_extra()}]'"
    try:
        version = nvrtc.version()
    except CompileError as error:
        return Finding("fault", " ".join(str(error).split()), install)
    driver, major = devices.probe(), int(version.partition(".")[0])
    if driver.archs and driver.cuda_version // 1000 < major:
        fix = f"{install}, or install driver {_DRIVER_FOR_CUDA.get(major, 'for that CUDA')} or later"
        return Finding("fault", f"{version} builds cubins that this driver cannot load", fix)
    for number in (int(arch.removeprefix("sm_")) for arch in driver.archs):
        if number >= 80 and Arch(number) not in nvrtc.supported_archs():
            return Finding("fault", f"{version} does not know sm_{number}", "pip install -U 'cuda-toolkit[nvrtc]'")
    archs = [Arch(int(arch.removeprefix("sm_"))) for arch in driver.archs] or nvrtc.supported_archs()
    if faulty := [arch for arch in archs if compilers.is_faulty(version, arch)]:
        return _faulty_compiler(version, faulty[0])
    return Finding("ok", f"{version}, for {', '.join(map(str, nvrtc.supported_archs()))}")


def _faulty_compiler(version: str, arch: Arch) -> Finding:
    fault = compilers.describe_fault(version)
    if not devices.probe().archs:
        return Finding("note", fault, f"to build for those GPUs, {compilers.WAY_OUT}")
    bundled = [each for location in settings.bundles() for each in Bundle(location).newer_compilers()]
    if fixed := [each for each in bundled if not compilers.is_faulty(each, arch)]:
        return Finding("note", f"{fault}, but a bundle from NVRTC {fixed[0]} comes first for the kernels that it has")
    return Finding("fault", fault, compilers.WAY_OUT)


def _cupy_packages() -> dict[str, str]:
    from importlib.metadata import distributions

    return {found.name: found.version for found in distributions() if (found.name or "").partition("-")[0] == "cupy"}


def _cupy() -> Finding:
    packages, has_gpu = _cupy_packages(), bool(devices.probe().archs)
    install, detail = f"pip install '.[{_extra()}]'", ", ".join(map(" ".join, packages.items()))
    if not packages:
        return Finding("fault" if has_gpu else "note", "not installed, and a launch on a GPU needs it", install)
    replace = f"pip uninstall {' '.join(packages)}, then {install}"
    if len(packages) > 1:
        return Finding("fault", f"{detail} overwrite each other", replace)
    if has_gpu:
        try:
            import_cupy().cuda.runtime.getDeviceCount()
        except (Error, RuntimeError) as error:
            return Finding("fault", f"{detail} cannot reach the GPU: {error}", replace)
    return Finding("ok", detail)


def _compiling() -> Finding:
    if settings.compiling_forbidden():
        return Finding("note", "forbidden by XQAJIT_NO_COMPILE")
    return Finding("ok", "allowed")


def _cache(cache_dir: str | None) -> Finding:
    store = Store(cache_dir)
    try:
        store.update(lambda cache: None)
    except Exception as error:
        if settings.compiling_forbidden():
            return Finding("note", f"{store.folder} cannot be written ({error}), which a bundle does not need")
        fix = "set XQAJIT_CACHE_DIR to a folder of your own on a local disk with free space"
        return Finding("fault", f"{store.folder} cannot be used, so every start compiles anew: {error}", fix)
    return Finding("ok", f"{output.count(len(store.keys()))} in {store.root}")


def _bundle(location: str) -> Finding:
    bundle = Bundle(location)
    if problem := bundle.problem():
        return Finding("fault", f"{bundle} {problem}", "check XQAJIT_BUNDLES, or run `xqajit warm --export` here")
    return Finding("ok", f"{bundle} suits this process")
