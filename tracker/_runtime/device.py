"""The seam between the runtime and GPUs. `driver.py` implements it, and so does the emulator."""

import ctypes
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

# Opaque to the runtime. A stream of another library is its integer handle.
Stream = Any
Event = Any
Function = Any
GraphHandle = Any
PreparedLaunch = Any

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class KernelNode(NamedTuple):
    function: Function
    grid: tuple[int, int, int]
    threads: int
    arguments: ctypes.Structure  # one field for each parameter; changed in place between launches
    after: tuple[int, ...]  # indices of earlier nodes
    subgrid: ctypes.Structure | None = None  # comes before the arguments, if this is part of a grid


class EventNode(NamedTuple):
    event: Event
    after: tuple[int, ...]
    waits: bool = False  # for the event as it stands at the launch, in place of recording it


class Memory(NamedTuple):
    """Memory that the host or another context can write: mapped, managed or foreign."""

    is_managed: bool = False
    context: int = 0  # that it belongs to, if not ours


def argument_pointers(node: KernelNode) -> "ctypes.Array[ctypes.c_void_p]":
    """Return the array of pointers to each argument that a launch takes."""
    base, kind = ctypes.addressof(node.arguments), type(node.arguments)
    addresses = [base + getattr(kind, field[0]).offset for field in kind._fields_]
    if node.subgrid is not None:
        addresses.insert(0, ctypes.addressof(node.subgrid))
    return (ctypes.c_void_p * len(addresses))(*addresses)


class Driver(Protocol):
    """The visible GPUs, by index. Only `open` starts one."""

    count: int
    first_usable: int

    def open(self, index: int) -> "Device": ...

    def current_gpu(self) -> int | None:
        """Return the calling thread's, if it has one."""

    def gpu_of_address(self, address: int) -> int | None:
        """Return None for memory that no GPU can read."""

    def memory_at(self, address: int) -> Memory | None:
        """Return None for plain device memory of a GPU that is open."""

    def finish(self, context: int, stream: int) -> None:
        """Wait for a stream of another library's context."""

    def is_pinned(self, address: int) -> bool:
        """Whether host memory is page-locked, by any library."""

    def gpu_of_stream(self, handle: int) -> int | None:
        """Return None for a default stream, which every GPU has."""


class Device(Protocol):
    """One GPU.

    Only `wait`, `download`, an upload of pageable memory, compiling and freeing may block the host.
    """

    driver: Driver
    index: int
    description: str
    capacity: int  # bytes
    multiprocessors: int  # that this process may use
    shares_managed: bool  # the host may touch managed memory while a kernel runs
    context: int  # its handle, for other libraries

    def admit_thread(self) -> None:
        """Let the calling thread make CUDA calls while another one captures a graph."""

    def enter(self) -> None:
        """Make this device current in the calling thread. `wait` and `is_done` do not need it."""

    def leave(self) -> None:
        """Undo `enter`."""

    def allocate(self, nbytes: int) -> int:
        """Return the address of new device memory, or raise MemoryError."""

    def allocate_pinned(self, nbytes: int) -> int:
        """Return the address of new page-locked memory that kernels can write too."""

    def free(self, address: int) -> None: ...
    def free_pinned(self, address: int) -> None: ...
    def create_stream(self) -> Stream: ...
    def handle(self, stream: Stream) -> int: ...
    def is_capturing(self, handle: int) -> bool: ...
    def create_event(self) -> Event: ...
    def record(self, event: Event, stream: Stream) -> None: ...
    def stream_wait(self, stream: Stream, event: Event) -> None: ...
    def is_done(self, event: Event) -> bool: ...
    def is_idle(self, handle: int) -> bool: ...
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
    def prepare_launch(
        self, graph: GraphHandle, stream: Stream, done: Event, read: Event
    ) -> PreparedLaunch: ...
    def launch_if_ready(self, launch: PreparedLaunch, producer: int) -> bool:
        """A whole call in one, with the device not current. It does nothing if `producer` is busy.

        It launches, records `done`, and has `producer`, unless that is 0, wait for `read`.
        """

    def destroy_graph(self, graph: GraphHandle) -> None: ...

    def current_streams(self) -> list[Any]:
        """Return CuPy's current stream on this GPU, and PyTorch's if that is in use."""

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any) -> Any:
        """Return a CuPy array over device memory, which keeps `owner` alive."""

    def asarray(self, values: NDArray[Any]) -> Any:
        """Return a CuPy copy of a host array, in CuPy's own memory and on its current stream."""

    def from_capsule(self, capsule: Any) -> Any:
        """Return a CuPy array over a DLPack tensor."""
