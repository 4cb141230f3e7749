"""Results: columns that are read lazily, on the host or on the GPU."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Output
from tracker._results import callbacks, html
from tracker._results.plurals import plural
from tracker._runtime.errors import CudaError
from tracker._runtime.streams import stream_handle
from tracker._runtime.table import DeviceTable, padding

_Self = TypeVar("_Self", bound="Result")
_FAILURES = (ValueError, CudaError)  # a bad device image is reported at the first read


class Result:
    """What every result can do.

    Host fields are read-only NumPy arrays of the exact length; the first read waits for the GPU.
    A result stays valid and unchanged for as long as it is held.
    """

    __slots__ = ("_columns", "_table", "_capacity", "_read_ahead", "__weakref__")
    _FIELDS: ClassVar[tuple[str, ...]]  # all that it can have; the first has a row for each item
    _UNALIGNED: ClassVar[tuple[str, ...]] = ()  # those of them that have other rows
    _COUNTED: ClassVar[bool] = True  # whether `gpu` has a `count`

    def __init__(self, output: Output, capacity: int) -> None:
        self._capacity = capacity
        self._columns: dict[str, NDArray[Any]] = {}
        self._table: DeviceTable | None = None
        self._read_ahead: Callable[[str], None] | None = None  # may fill in one of `_columns`
        if isinstance(output, DeviceTable):
            self._table = output
        else:
            self._columns = output
            for column in output.values():
                column.flags.writeable = False

    @property
    def gpu(self) -> "GpuFields":
        """The same fields and their `count` as CuPy arrays; the host never waits for these."""
        return GpuFields(self)

    def wait(self: _Self) -> _Self:
        """Wait until the result is ready, and return it."""
        if self._table is not None:
            self._table.wait()
        return self

    def done(self) -> bool:
        """Whether the work has finished, so that a read will not wait for it. This never waits."""
        return self._table is None or self._table.is_done()

    def add_done_callback(self: _Self, fn: Callable[[_Self], object]) -> None:
        """Have ``fn(result)`` called once the result is done, and keep the result until then.

        Callbacks run one at a time on a thread of the library's, even for a result that is done
        already. They may read or drop results and make any call. Those of one tracker or one
        stream run in order, if they were added in the order of the calls. An exception is logged to
        the logger "tracker". Callbacks that are due at a normal exit run first.

        Parameters
        ----------
        fn : callable that takes the result
        """
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {fn!r}")
        table, queue = self._table, None
        if table is not None:
            table.runtime.admit()
            queue = table.runtime.device.handle(table.fence.stream)
        callbacks.add(queue, self, fn)

    def to_host(self: _Self) -> _Self:
        """Return a copy that holds no GPU memory."""
        columns = {name: self._column(name).copy() for name in self._copied()}
        return type(self)(columns, self._capacity)

    def record_stream(self, stream: Any) -> None:
        """Declare that `stream` will read the arrays of `gpu`.

        The stream waits for the result, and the memory is not reused until the stream has passed
        the point at which the result was dropped. The current streams of CuPy and PyTorch at
        an access to `gpu` need no such call.

        Parameters
        ----------
        stream : CuPy stream, PyTorch stream, object with ``__cuda_stream__``, or int handle
            An object is kept alive for as long as it is needed. A bare handle must stay valid for
            the life of the process.
        """
        handle = stream_handle(stream)
        if self._table is not None:
            self._table.share_with(handle, stream)

    def __len__(self) -> int:
        return len(self._column(self._FIELDS[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.to_host()._columns, self._capacity)

    def __repr__(self) -> str:
        try:
            summary = self._summary()
        except _FAILURES as error:
            summary = f"failed: {error}"
        return f"<{type(self).__name__}: {summary}>"

    def _repr_html_(self) -> str:
        name = type(self).__name__
        try:
            return html.describe(f"{name}: {self._summary()}", self._shown())
        except _FAILURES as error:
            return html.describe(f"{name}: failed", {}, str(error))

    def _arguments(self) -> tuple[int, ...]:
        """Those of the constructor, after the output."""
        return (self._capacity,)

    def _summary(self) -> str:
        raise NotImplementedError

    def _shown(self) -> dict[str, NDArray[Any]]:
        """The columns of its table in Jupyter."""
        return {name: self._column(name) for name in self._fields() if name not in self._UNALIGNED}

    def _copied(self) -> list[str]:
        """The columns and scalars that a copy on the host has."""
        return list(self._columns if self._table is None else self._table.layout.columns)

    def _fields(self) -> list[str]:
        return [name for name in self._FIELDS if self._has(name)]

    def _has(self, name: str) -> bool:
        return name in (self._columns if self._table is None else self._table.layout.offsets)

    def _padded_rows(self, name: str) -> int:
        """The length of a column in `gpu`."""
        return self._capacity

    def _column(self, name: str) -> NDArray[Any]:
        column = self._columns.get(name)
        if column is None:
            assert self._table is not None
            if self._read_ahead is not None:
                self._read_ahead(name)
            if (column := self._columns.get(name)) is None:
                column = self._columns[name] = self._table.read(name)
        return column


class GpuFields:
    """A result's fields, padded to its capacity with NaN, -1 or False, and its 0-d `count`.

    Each access makes the current streams of CuPy and PyTorch wait for the result. Treat the arrays
    as read-only. A result that holds no GPU memory gives NumPy arrays of the same form.
    """

    __slots__ = ("_result",)

    def __init__(self, result: Result) -> None:
        self._result = result

    def __dir__(self) -> list[str]:
        return ["count"] * self._result._COUNTED + self._result._fields()

    def __repr__(self) -> str:
        return f"<GPU fields of {type(self._result).__name__}: {', '.join(self.__dir__())}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.__dir__():
            if not name.startswith("_") and name in self._result._FIELDS:
                getattr(self._result, name)  # which raises, and says what adds the field
            raise AttributeError(f"gpu has no field {name!r}")
        result = self._result
        rows = result._padded_rows(name)
        if result._table is not None:
            return result._table.view(name, rows)
        if name == "count":
            return np.array(len(result), np.int32)
        column = result._column(name)
        if column.ndim == 0:
            return column
        padded = np.full((rows, *column.shape[1:]), padding(column.dtype), column.dtype)
        padded[: len(column)] = column
        return padded


class PointResult(Result):
    """A result that serves as points."""

    __slots__ = ()

    @property
    def points(self) -> NDArray[np.float32]:
        """float32 (N, 2): x and y, with pixel centres at integers."""
        return self._column("points")


class Keypoints(PointResult):
    """Corners: `points` and `responses`. Those from ORB have the other fields too."""

    __slots__ = ("_levels",)
    _FIELDS = ("points", "responses", "angles", "sizes", "octaves", "descriptors", "valid")

    def __init__(self, output: Output, capacity: int, levels: int = 1) -> None:
        super().__init__(output, capacity)
        self._levels = levels  # more than any octave, while those are on the device

    @property
    def responses(self) -> NDArray[np.float32]:
        """float32 (N,): the detector's measure, on the scale of cv2's for a uint8 image."""
        return self._column("responses")

    @property
    def angles(self) -> NDArray[np.float32]:
        """float32 (N,): degrees from 0 to 360, turning from the x axis toward the y axis."""
        return self._from_orb("angles")

    @property
    def sizes(self) -> NDArray[np.float32]:
        """float32 (N,): the diameter of the described patch, in the image's pixels."""
        return self._from_orb("sizes")

    @property
    def octaves(self) -> NDArray[np.int32]:
        """int32 (N,): the level of the scale pyramid."""
        return self._from_orb("octaves")

    @property
    def descriptors(self) -> NDArray[np.uint8]:
        """uint8 (N, 32): ORB's 256 bits; zeros where not `valid`."""
        return self._from_orb("descriptors")

    @property
    def valid(self) -> NDArray[np.bool_]:
        """bool (N,): which points have a descriptor. Later calls pass over the others."""
        return self._from_orb("valid")

    def _arguments(self) -> tuple[int, ...]:
        return self._capacity, self._levels

    def _from_orb(self, name: str) -> NDArray[Any]:
        if not self._has(name):
            raise AttributeError(
                f"these keypoints have no {name}; describe_orb(image, keypoints) adds them"
            )
        return self._column(name)

    def _summary(self) -> str:
        described = f", {self.valid.sum():,} with descriptors" if self._has("valid") else ""
        return f"{plural(len(self), 'point')}{described}"


class Flow(PointResult):
    """Where each input point went: `points`, `found` and `errors`, one row for each."""

    __slots__ = ()
    _FIELDS = ("points", "found", "errors")

    @property
    def found(self) -> NDArray[np.bool_]:
        """bool (N,): cv2's status, with both ends inside the image."""
        return self._column("found")

    @property
    def errors(self) -> NDArray[np.float32]:
        """float32 (N,): mean absolute difference of the two windows; infinite if not found."""
        return self._column("errors")

    def _summary(self) -> str:
        return f"{self.found.sum():,} of {plural(len(self), 'point')} found"
