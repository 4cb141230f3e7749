"""Graphs of kernel launches over arena buffers, built once and replayed."""

import contextlib
import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tracker._runtime import kernels, subgrids
from tracker._runtime.arena import ALIGNMENT, Block
from tracker._runtime.bindings import NodeParameter
from tracker._runtime.device import Event, EventNode, GraphHandle, KernelNode
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div, round_up

Node = int


class Buffer(NamedTuple):
    """One array for each camera of a batch: `Batched<T>` in the kernels."""

    address: int
    stride: int  # bytes from one camera's array to the next
    block: Block

    @classmethod
    def allocate(cls, runtime: Runtime, nbytes: int, cameras: int) -> "Buffer":
        stride = round_up(nbytes, ALIGNMENT)
        block = runtime.arena.allocate(stride * cameras)
        return cls(block.address, stride, block)

    def at(self, offset: int) -> "Buffer":
        return self._replace(address=self.address + offset)


class Graph:
    """Launches in a chain, which is the quickest shape to launch, unless `branch` says otherwise.

    It keeps alive every buffer that it was given.
    """

    def __init__(self, runtime: Runtime, cameras: int = 1) -> None:
        self.runtime, self.cameras = runtime, cameras
        self.nbytes = 0  # of the buffers that it allocated itself
        self.tail: tuple[Node, ...] = ()  # what the next node waits for
        self.inputs_read: Event | None = None
        self.parameters: list[NodeParameter] = []
        self.outputs: list[tuple[NodeParameter, int, int]] = []
        self.executable: GraphHandle | None = None
        self.stale: set[Node] = set()  # whose parameters have changed since it took them
        self.launches = 0  # that a stream context has pointed at a new output
        self._nodes: list[KernelNode | EventNode] = []
        self._costs: dict[Node, float] = {}  # each one's `block_microseconds`
        self._launches: list[range] = []  # the nodes of `executable` that each of ours became
        self._held: list[Any] = []
        self._foreseen: list[tuple[str, str]] = []

    def to_fill(self, per_multiprocessor: int) -> int:
        """Return how many blocks or pixels for each camera give each multiprocessor so many."""
        return ceil_div(per_multiprocessor * self.runtime.device.multiprocessors, self.cameras)

    def buffer(self, nbytes: int) -> Buffer:
        buffer = Buffer.allocate(self.runtime, nbytes, self.cameras)
        self.nbytes += buffer.block.nbytes
        self._held.append(buffer)
        return buffer

    def constant(self, data: NDArray[Any]) -> Buffer:
        """Return a table that every camera shares."""
        block = self.runtime.upload(data)
        self.nbytes += block.nbytes
        return Buffer(block.address, 0, block)

    def add(
        self,
        kernel: str,
        blocks: tuple[int, int],
        arguments: dict[str, Any],
        defines: Mapping[str, object] | None = None,
        layers: int = 1,
        threads: int | None = None,
        block_microseconds: float = 0,
    ) -> Node:
        """Add a launch of "file.cu:name" after `tail`. The grid's z is cameras times `layers`.

        A block has the threads that the kernel declares, unless `threads` is given. A kernel that
        could run for long gives `block_microseconds`: the most of one multiprocessor's time that a
        block takes up, when it has as many others beside it as fit. See subgrids.py.
        """
        file, name = kernel.split(":")
        values: ctypes.Structure = kernels.marshal(kernels.signature(file, name), arguments, name)
        self._held.append(arguments)
        threads = threads or kernels.threads(file, name)
        grid = (*blocks, self.cameras * layers)
        source = kernels.source(file, defines or {}), name  # until `build` has compiled it
        self._costs[len(self._nodes)] = block_microseconds
        self._nodes.append(KernelNode(source, grid, threads, values, self.tail))
        self.tail = (len(self._nodes) - 1,)
        return self.tail[0]

    def foresee(self, kernel: str, defines: Mapping[str, object] | None = None) -> None:
        """Compile a kernel that only other sizes of image need, so that none has to."""
        file, name = kernel.split(":")
        self._foreseen.append((kernels.source(file, defines or {}), name))

    @contextlib.contextmanager
    def branch(self, start: tuple[Node, ...]) -> Iterator[None]:
        """Nodes added inside follow an earlier `tail`, beside those added since; then both join."""
        trunk, self.tail = self.tail, start
        yield
        self.tail = trunk if self.tail == start else trunk + self.tail

    @contextlib.contextmanager
    def part(self, cameras: int, gate: Event | None) -> Iterator[None]:
        """Nodes added inside are for so many cameras, and wait for nothing else but `gate`."""
        whole, self.cameras, self.tail = self.cameras, cameras, ()
        if gate is not None:
            self._nodes.append(EventNode(gate, (), waits=True))
            self.tail = (len(self._nodes) - 1,)
        yield
        self.cameras = whole

    def hold(self, owner: object) -> None:
        """Keep alive something that only a node parameter or an event node names."""
        self._held.append(owner)

    def parameter(
        self, node: Node, name: str, fields: Sequence[str] = (), argument: str | None = None
    ) -> NodeParameter:
        """Declare a parameter that each call sets: a scalar, or adjoining `fields` of a struct.

        Those that are pointers point into one `argument` of the call, by default of that `name`.
        """
        self.parameters.append(self._parameter(node, name, fields or (name,), argument or name))
        return self.parameters[-1]

    def parameters_with(self, fields: Sequence[str], after: str = "") -> list[NodeParameter]:
        """Declare these adjoining fields in every argument that has them `after` some field."""
        found = []
        for index, node in enumerate(self._nodes):
            for name, kind, *_ in node.arguments._fields_ if isinstance(node, KernelNode) else ():
                names = " ".join(each for each, _ in kernels.scalars_of(name, kind))
                if f"{after} {' '.join(fields)} " in f" {names} ":
                    found.append(self.parameter(index, name, fields))
        return found

    def add_output(self, node: Node, offset: int = 0, mirror_offset: int = 0) -> None:
        """Have each launch point a node's `Output output` into the result's block and slot."""
        parameter = self._parameter(node, "output", ("device", "host"), "output")
        self.outputs.append((parameter, offset, mirror_offset))

    def signal_inputs_read(self) -> None:
        """Record `inputs_read` at this point, so that producers need not wait for the rest."""
        self.inputs_read = self.runtime.fences.lend_event(self)
        self._nodes.append(EventNode(self.inputs_read, self.tail))

    def build(self) -> GraphHandle:
        """Compile the kernels, and make `executable` with every parameter's latest values."""
        nodes = self._in_short_launches()
        sources = [node.function for node in nodes if isinstance(node, KernelNode)]
        functions = iter(self.runtime.kernels.get(sources + self._foreseen))
        nodes = [
            node._replace(function=next(functions)) if isinstance(node, KernelNode) else node
            for node in nodes
        ]
        self.executable = self.runtime.build_graph(nodes, self)
        self.stale.clear()
        return self.executable

    def refresh(self) -> GraphHandle:
        """Return `executable`, up to date. The device is current."""
        executable = self.executable or self.build()
        for node in self.stale:
            for launch in self._launches[node]:
                self.runtime.device.refresh_node(executable, launch)
        self.stale.clear()
        return executable

    def _in_short_launches(self) -> list[KernelNode | EventNode]:
        nodes: list[KernelNode | EventNode] = []
        self._launches, multiprocessors = [], self.runtime.device.multiprocessors
        for index, node in enumerate(self._nodes):
            first, after = len(nodes), tuple(self._launches[each][-1] for each in node.after)
            parts: Sequence[KernelNode | EventNode] = [node]
            if isinstance(node, KernelNode):
                parts = subgrids.launches(node, self._costs[index], multiprocessors)
            for part in parts:
                nodes.append(part._replace(after=after))
                after = (len(nodes) - 1,)
            self._launches.append(range(first, len(nodes)))
        return nodes

    def _parameter(
        self, node: Node, name: str, fields: Sequence[str], argument: str
    ) -> NodeParameter:
        launch = self._nodes[node]
        assert isinstance(launch, KernelNode)
        return NodeParameter(node, launch.arguments, name, fields, argument, self.stale)
