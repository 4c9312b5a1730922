"""Checks of what is installed. Each does the real thing, in a small way."""

import ctypes
import os
import re
import shutil
import sys
from importlib import import_module
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from tempfile import TemporaryDirectory

from alula import __version__
from alula.doctor import Check, Finding, is_light
from alula.toolchain import cache_path, zig

REINSTALL = "In Alula's checkout: pip install --constraint constraints.txt ."
_FIELD_MODULES = ("alula.firmware_bridge.module", "alula.field.autopilot", "serial")
_REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)(==(?P<pin>[^;,\s]+))?[^;]*(;\s*extra == .(?P<extra>[\w-]+).)?")
_FOR_DEVELOPERS = ("dev", "bench")
_LEAST_FREE_BYTES = 200 * 2**20


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _requirements() -> list[re.Match[str]]:
    return [found for line in requires("alula") or () if (found := _REQUIREMENT.match(line))]


def packages() -> Finding:
    wanted = {each["name"]: each["pin"] for each in _requirements() if not each["extra"]}
    found = {name: _installed(name) for name in wanted}
    missing = [] if is_light() else [name for name in wanted if not found[name]]
    wrong = [name for name, pin in wanted.items() if pin and found[name] not in (None, pin)]
    if missing or wrong:
        faults = [*(f"{name} is missing" for name in missing), *(f"{n} is {found[n]}, not {wanted[n]}" for n in wrong)]
        names = (f"{name}=={wanted[name]}" if wanted[name] else name for name in (*missing, *wrong))
        return Finding("; ".join(faults), "failed", f"pip install {' '.join(names)}")
    pins = ", ".join(f"{name} {pin}" for name, pin in wanted.items() if pin and found[name])
    return Finding(f"Alula {__version__} on Python {sys.version.split()[0]}; exact as they must be: {pins}")


def extras() -> Finding:
    whole: dict[str, bool] = {}
    for each in _requirements():
        if each["extra"] and each["extra"] not in _FOR_DEVELOPERS:
            whole[each["extra"]] = whole.get(each["extra"], True) and bool(_installed(each["name"]))
    there, absent = ([name for name in whole if whole[name] == wanted] for wanted in (True, False))
    found = f"installed: {', '.join(there) or 'none'}" + f"; not installed: {', '.join(absent)}" * bool(absent)
    fix = f"For one that you need, in Alula's checkout: pip install '.[{absent[0]}]'" if absent else ""
    return Finding(found, "note" if absent else "ok", fix, whole)


def _cache() -> Path:
    folder = cache_path("libraries", []).parents[1]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache() -> Finding:
    folder = _cache()
    with TemporaryDirectory(dir=folder):
        free_bytes = shutil.disk_usage(folder).free
    found = f"{folder} is writable, with {free_bytes / 2**30:.1f} GB free"
    return Finding(found, "failed", "Free some space there.") if free_bytes < _LEAST_FREE_BYTES else Finding(found)


def compiler() -> Finding:
    """In the cache, since a disk may forbid loading code."""
    with TemporaryDirectory(dir=_cache()) as scratch:
        Path(scratch, "product.c").write_text("int product(int a, int b) { return a * b; }\n")
        zig("cc", "-O2", "-shared", "-fPIC", "-nostdlib", "product.c", "-o", "product.so", cwd=Path(scratch))
        answer = ctypes.CDLL(str(Path(scratch, "product.so"))).product(6, 7)
    if answer != 42:
        raise ArithmeticError(f"compiled code says that 6 times 7 is {answer}")
    return Finding(f"zig {version('ziglang')} builds a library that loads and runs")


def emulator() -> Finding:
    import unicorn
    from unicorn import arm_const as arm

    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    core.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
    code = bytes.fromhex("062007214843")  # movs r0, #6; movs r1, #7; muls r0, r1
    core.mem_map(0, 0x1000)
    core.mem_write(0, code)
    core.emu_start(1, len(code))
    if (answer := core.reg_read(arm.UC_ARM_REG_R0)) != 42:
        raise ArithmeticError(f"the emulated core says that 6 times 7 is {answer}")
    return Finding(f"unicorn {version('unicorn')} runs Cortex-M4 code")


def field_tools() -> Finding:
    for name in _FIELD_MODULES:
        import_module(name)
    if is_light():
        found = "this is the light install: it loads modules and talks MAVLink, but cannot train, compile or render"
        return Finding(found, "note", "For those, use a full install on another machine.")
    return Finding("modules load, and MAVLink is there")


def serial_ports() -> Finding:
    """It opens none: some boards reset when that happens."""
    from serial.tools.list_ports import comports

    ports = [port.device for port in comports() if port.vid is not None]
    if closed := [port for port in ports if not os.access(port, os.R_OK | os.W_OK)]:
        fix = "sudo usermod -aG dialout $USER, then log in again."
        return Finding(f"you may not open {', '.join(closed)}", "note", fix)
    return Finding(f"you may open {', '.join(ports)}" if ports else "none is plugged in over USB")


def system_libraries() -> Finding:
    from alula.sim.genesis_scene import require_system_libraries

    require_system_libraries()
    return Finding("those that Genesis needs all load")


def encoder() -> Finding:
    import imageio_ffmpeg

    return Finding(f"ffmpeg {imageio_ffmpeg.get_ffmpeg_version()} starts")


def installation_checks() -> list[Check]:
    elsewhere = "Set ALULA_CACHE to a directory that you may write in and run code from."
    everywhere = [
        Check("packages", packages, REINSTALL),
        Check("cache", cache, elsewhere),
        Check(
            "compiler",
            compiler,
            f"pip install --force-reinstall ziglang, at the version in pyproject.toml. {elsewhere}",
        ),
        Check("field tools", field_tools, "In Alula's checkout: make field"),
        Check("serial ports", serial_ports, "pip install pyserial"),
        Check("extras", extras, REINSTALL),
    ]
    full = [
        Check("emulator", emulator, "pip install --force-reinstall unicorn, at the version in pyproject.toml."),
        Check("system libraries", system_libraries, "As root, in Alula's checkout: scripts/system-packages"),
        Check("video encoder", encoder, "pip install --force-reinstall imageio-ffmpeg"),
    ]
    return everywhere if is_light() else [*everywhere, *full]
