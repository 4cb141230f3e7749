"""Load kernel files, and check every argument against the kernel's own signature.

CuPy passes whatever it is given, and its cache key ignores included headers. So headers are
inlined before compiling, and the argument types are read from that same source.
"""

import contextlib
import ctypes
import functools
import numbers
import operator
import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tracker._runtime.device import Device, Function
from tracker._runtime.locales import locale_kept

# No contraction, so that the GPU, the emulator and cv2 round alike; kernels write fmaf themselves.
# Without the last option, NVRTC 12.0 takes a lambda with an `auto` parameter for a host function.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")

_PACKAGE = Path(__file__).resolve().parents[1]
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

POINTER = ctypes.c_uint64  # no scalar has this type
_SCALARS: dict[str, Any] = {
    "int": ctypes.c_int32,
    "unsigned": ctypes.c_uint32,
    "int64": ctypes.c_int64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_DECLARATION = re.compile(r"(?P<type>.+?)\s*\b(?P<name>\w+)(?:\[(?P<length>\w+)\])?", re.DOTALL)


class Kernels:
    """The compiled kernels of one device."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], Function] = {}

    def get(self, wanted: Sequence[tuple[str, str]]) -> list[Function]:
        """Return the kernel of each source text and name."""
        with contextlib.suppress(KeyError):  # never wait for what another thread is compiling
            return [self._functions[key] for key in wanted]
        with self._lock, locale_kept():
            self._compile_together({text for text, _ in wanted} - self._modules.keys())
            for text, name in wanted:
                if text not in self._modules:
                    self._modules[text] = self._device.compile(text)
                if (text, name) not in self._functions:
                    self._functions[text, name] = self._device.function(self._modules[text], name)
            return [self._functions[key] for key in wanted]

    def _compile_together(self, texts: set[str]) -> None:
        """Only for speed: whatever fails here is tried again by the caller, and raises there."""

        def compile_one(text: str) -> None:
            self._device.admit_thread()
            self._device.enter()
            try:
                self._modules[text] = self._device.compile(text)
            finally:
                self._device.leave()

        if len(texts) > 1:
            # No thread can be started once the interpreter is shutting down.
            with contextlib.suppress(RuntimeError), ThreadPoolExecutor(len(texts)) as pool:
                for text in texts:
                    pool.submit(compile_one, text)


def source(file: str, defines: Mapping[str, object]) -> str:
    """Return a kernel file as one self-contained text."""
    return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + _inlined(file)


@functools.cache
def _inlined(file: str) -> str:
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (FOLDER / name).read_text(encoding="utf-8").replace("#pragma once", "")
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(text.splitlines(), 1):
            include = re.fullmatch(r'#include "(.+)"', line)
            lines.append(f'{expand(include[1])}\n#line {number + 1} "{name}"' if include else line)
        return "\n".join(lines) + "\n"

    return expand(file)


@functools.cache
def _code(file: str) -> str:
    return re.sub(r"//.*", "", _inlined(file))


@functools.cache
def constant(file: str, name: str) -> int:
    """Return a kernel file's ``constexpr int NAME = 123;``, so that Python needs no copy."""
    return int(_literal(file, "int", name))


def float_constant(file: str, name: str) -> float:
    """As `constant`, for a float or a double. It has the digits as written, at full precision."""
    return float(_literal(file, "(?:float|double)", name))


def enumerators(file: str, name: str) -> dict[str, int]:
    """Return the values of a kernel file's ``enum Name { A, B };``."""
    match = re.search(rf"enum {name} {{([\w\s,]+)}}", _code(file))
    if match is None:
        raise LookupError(f"{file} has no plain enum named {name}")
    return {each: value for value, each in enumerate(re.findall(r"\w+", match[1]))}


def _literal(file: str, kind: str, name: str) -> str:
    pattern = rf"^constexpr {kind} (?:[^;]*,\s)?\s*{name} = (-?[\d.]+(?:e-?\d+)?)f?[,;]"
    match = re.search(pattern, _code(file), re.MULTILINE)
    if match is None:
        raise LookupError(f"{file} has no literal of that type named {name}")
    return match[1]


@functools.cache
def threads(file: str, name: str) -> int:
    """Return the constant in ``KERNEL(THREADS) void name(...)``."""
    return constant(file, _declaration(file, name)[1])


def kernel_names(text: str) -> list[str]:
    """Return the kernels that a source declares."""
    return re.findall(r"^KERNEL\(\w+\)\s+void (\w+)", text, re.MULTILINE)


@functools.cache
def signature(file: str, name: str) -> type[ctypes.Structure]:
    """Return the parameters of ``KERNEL(threads) void name(...)`` as a ctypes structure."""
    return _structure(file, name, _declaration(file, name)[2].split(","))


def _declaration(file: str, name: str) -> re.Match[str]:
    match = re.search(rf"KERNEL\((\w+)\)\s+void {name}\((.*?)\)\s*{{", _code(file), re.DOTALL)
    if match is None:
        raise LookupError(f"{file} has no kernel named {name}")
    return match


def _structure(file: str, name: str, declarations: list[str]) -> type[ctypes.Structure]:
    fields = []
    for declaration in declarations:
        match = _DECLARATION.fullmatch(declaration.strip())
        assert match is not None, declaration
        kind = value_type(file, match["type"])
        if match["length"]:
            kind *= constant(file, match["length"])
        fields.append((match["name"], kind))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def value_type(file: str, text: str) -> Any:
    """Return the ctypes type for a type in a kernel file."""
    if text.endswith("*"):
        return POINTER
    name = re.sub(r"<.*>", "", text).split()[-1]
    if name in _SCALARS:
        return _SCALARS[name]
    # A struct passed to a kernel lists its data first, one member to a declaration.
    match = re.search(rf"struct {name} {{(.*?)(?:__device__|}};)", _code(file), re.DOTALL)
    if match is None:
        raise LookupError(f"{file} passes a {name}, which is neither a scalar nor a struct")
    return _structure(file, name, match[1].split(";")[:-1])


@functools.cache
def scalars_of(name: str, kind: Any) -> tuple[tuple[str, Any], ...]:
    """Return the name and type of each scalar or pointer in a parameter, in order."""
    if issubclass(kind, ctypes.Array):
        return scalars_of(name, kind._type_) * int(kind._length_)
    if issubclass(kind, ctypes.Structure):
        return tuple(each for field in kind._fields_ for each in scalars_of(*field[:2]))
    return ((name, kind),)


def marshal(kind: Any, value: Any, path: str) -> Any:
    """Build a ctypes value. A struct comes from a dict or from attributes; None is all zeros."""
    if value is None:
        return kind()
    if issubclass(kind, ctypes.Array):
        return kind(*(marshal(kind._type_, item, f"{path}[]") for item in value))
    if issubclass(kind, ctypes.Structure):
        names = [field[0] for field in kind._fields_]
        if not isinstance(value, dict):
            value = {name: getattr(value, name) for name in names if hasattr(value, name)}
        if set(value) != set(names):
            raise TypeError(f"{path} takes {names}, not {list(value)}")
        return kind(*(marshal(f[1], value[f[0]], f"{path}.{f[0]}") for f in kind._fields_))
    if kind in (ctypes.c_float, ctypes.c_double):
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{path} takes a float, not {value!r}")
        return kind(float(value))
    if not isinstance(value, numbers.Integral) or kind(operator.index(value)).value != value:
        raise TypeError(f"{path} takes an integer that fits {kind.__name__}, not {value!r}")
    return kind(operator.index(value))
