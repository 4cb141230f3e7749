"""The seam between the runtime and a GPU. `driver.py` implements it, and so does the emulator."""

import ctypes
from typing import Any, NamedTuple, Protocol

import numpy as np

# Opaque to the runtime. A stream of another library is its integer handle.
Stream = Any
Event = Any
Function = Any
GraphHandle = Any

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class KernelNode(NamedTuple):
    function: Function
    grid: tuple[int, int, int]
    threads: int
    arguments: ctypes.Structure  # one field for each parameter; changed in place between launches
    after: tuple[int, ...]  # indices of earlier nodes


class EventNode(NamedTuple):
    event: Event
    after: tuple[int, ...]


def argument_pointers(arguments: ctypes.Structure) -> "ctypes.Array[ctypes.c_void_p]":
    """Return the array of pointers to each argument that a launch takes."""
    base, kind = ctypes.addressof(arguments), type(arguments)
    addresses = [base + getattr(kind, field[0]).offset for field in kind._fields_]
    return (ctypes.c_void_p * len(addresses))(*addresses)


class Device(Protocol):
    """One GPU. Only `wait`, `download` and an upload of pageable memory may block the host."""

    description: str
    is_only_gpu: bool

    def enter(self) -> None:
        """Make this device current in the calling thread. `wait` and `is_done` do not need it."""

    def leave(self) -> None:
        """Undo `enter`."""

    def allocate(self, nbytes: int) -> int:
        """Return the address of new device memory, or raise MemoryError."""

    def allocate_pinned(self, nbytes: int) -> int:
        """Return the address of new page-locked memory that kernels can write too."""

    def owns(self, address: int) -> bool:
        """Whether this device address belongs to this GPU and not to another."""

    def create_stream(self) -> Stream: ...
    def create_event(self) -> Event: ...
    def record(self, event: Event, stream: Stream) -> None: ...
    def stream_wait(self, stream: Stream, event: Event) -> None: ...
    def is_done(self, event: Event) -> bool: ...
    def is_idle(self, stream: Stream) -> bool: ...
    def wait(self, event: Event) -> None: ...
    def upload(self, target: int, source: int, nbytes: int, stream: Stream) -> None: ...

    def download(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        """Copy to the host, and wait for the copy."""

    def compile(self, source: str) -> Any:
        """Return a module, from the disk cache where possible."""

    def function(self, module: Any, name: str) -> Function: ...
    def build_graph(self, nodes: list[KernelNode | EventNode]) -> GraphHandle: ...

    def refresh_node(self, graph: GraphHandle, index: int) -> None:
        """Take a node's changed arguments, for later launches only."""

    def launch(self, graph: GraphHandle, stream: Stream) -> None: ...
    def destroy_graph(self, graph: GraphHandle) -> None: ...

    def current_stream(self) -> Any:
        """Return CuPy's current stream."""

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any) -> Any:
        """Return a CuPy array over device memory, which keeps `owner` alive."""

    def from_dlpack(self, array: Any) -> Any:
        """Return a CuPy view of `array` that is ordered on CuPy's current stream."""
