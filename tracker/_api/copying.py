"""Copy and pickle a tracker as the arguments that made it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from tracker._inputs.placement import read_device
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

_Init = TypeVar("_Init", bound=Callable[..., None])
_State = tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]


class _Origin(NamedTuple):
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    attributes: set[str]  # which `__init__` set, and so will set again in a copy


class _Stream:
    """The caller's stream, which copies share and a pickle cannot hold."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __deepcopy__(self, memo: Any) -> "_Stream":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "cannot pickle a tracker with its own stream, which belongs to this process; "
            "make it without one, and pass the stream to update()"
        )


class Copyable:
    """A tracker. Its `__init__` has the decorator `remembering`."""

    _origin: _Origin

    def _is_blank(self) -> bool:
        """Whether it holds no frame and no track."""
        raise NotImplementedError

    def __getstate__(self) -> _State:
        if not self._is_blank():
            raise TypeError(
                f"cannot copy or pickle a {type(self).__name__} that is tracking; do so before "
                "its first frame or after reset(), or keep the results of update() instead"
            )
        arguments, options, own = self._origin
        others = {name: value for name, value in vars(self).items() if name not in own}
        return arguments, options, others

    def __setstate__(self, state: _State) -> None:
        arguments, options, others = state
        if "stream" in options:
            options = options | {"stream": options["stream"].stream}
        # A program's subclass may take other arguments, and its attributes are in `others`.
        kind: Any = next(kind for kind in type(self).__mro__ if Copyable in kind.__bases__)
        kind.__init__(self, *arguments, **options)
        vars(self).update(others)


def remembering(init: _Init) -> _Init:
    """Make the `__init__` of a `Copyable` keep its arguments."""

    @functools.wraps(init)
    def remember(self: Copyable, *arguments: Any, **options: Any) -> None:
        others = set(vars(self))
        init(self, *arguments, **options)
        device, stream = options.pop("device", None), options.pop("stream", None)
        options = {name: _snapshot(value) for name, value in options.items()}
        if device is not None:
            index = read_device(device)
            options["device"] = "cuda" if index is None else index
        if stream is not None:
            options["stream"] = _Stream(stream)
        own = vars(self).keys() - others | {"_origin"}
        self._origin = _Origin(_snapshot(arguments), options, own)

    return cast(_Init, remember)


def _snapshot(value: Any) -> Any:
    """Return a checked argument as it is now, on the host, since its owner may change it."""
    if isinstance(value, (tuple, list)):
        return (tuple if isinstance(value, tuple) else list)(map(_snapshot, value))
    if hasattr(value, "as_matrix"):  # a SciPy Rotation
        return value.as_matrix()
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return np.array(to_numpy(as_array("an option", value)))
    return value
