"""The fast path: a cache from a call's signature to its plan, and to where the inputs go in it.

The checks and the choice of a plan are half of a short call's time, and depend only on the
signature: the arrays' shapes, strides and types, and the other arguments. So a call that repeats a
signature only writes its arrays' addresses into the fields that the plan has declared for them.
Nothing is known of the arrays' contents, and the work is done anew each time.
"""

import ctypes
import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tracker._runtime.kernels import POINTER, scalars_of

MAX_BINDINGS = 128  # of one cache
_CODES = {ctypes.c_int32: "i", ctypes.c_float: "f"}  # any other field goes as a 64-bit word

Words = tuple[float, ...]


class NodeParameter:
    """A kernel's parameter that takes new values before each launch."""

    __slots__ = ("argument", "addresses", "words", "_node", "_values", "_offset", "_pack", "_stale")

    def __init__(
        self,
        node: int,
        values: ctypes.Structure,
        name: str,
        fields: Sequence[str],
        argument: str,
        stale: set[int],
    ) -> None:
        """See `Graph.parameter`. A change to `values` adds `node` to `stale`."""
        declared = scalars_of(name, dict(field[:2] for field in values._fields_)[name])
        every = [each for each, _ in declared]
        first = every.index(fields[0]) if fields[0] in every else 0
        names, kinds = zip(*declared[first : first + len(fields)], strict=True)
        if names != tuple(fields):
            raise TypeError(f"{name} has {names}, not {tuple(fields)}")
        codes = "".join(_CODES.get(kind, "q") for _, kind in declared[: first + len(fields)])
        self.argument = argument
        self.addresses = [index for index, kind in enumerate(kinds) if kind is POINTER]
        self.words: Words = ()
        self._node, self._values, self._stale = node, values, stale
        self._offset = getattr(type(values), name).offset + struct.calcsize(
            f"{codes[:first]}0{codes[first]}"
        )
        self._pack = struct.Struct(codes[first:]).pack_into

    def set(self, *words: float) -> None:
        if words != self.words:
            self.words = ()  # in case Ctrl-C comes before the last line
            self._stale.add(self._node)
            self._pack(self._values, self._offset, *words)
            self.words = words


class Binding(NamedTuple):
    """A plan, and its parameters as a call of one signature sets them."""

    plan: Any
    fixed: list[tuple[NodeParameter, Words]]  # another signature may set these otherwise
    # Each with its address fields: the index of the word, that of the input, and an offset in it.
    moving: list[tuple[NodeParameter, list[float], list[tuple[int, int, int]]]]
    extra: Any  # whatever else the caller needs to repeat the call

    @classmethod
    def of(cls, plan: Any, inputs: Mapping[str, int], extra: Any) -> "Binding":
        """Remember a plan as it is now set, for the arguments whose addresses are `inputs`."""
        fixed, moving, names = [], [], list(inputs)
        for parameter in plan.graph.parameters:
            if not (words := parameter.words):
                continue
            if pointers := [index for index in parameter.addresses if words[index]]:
                source, start = names.index(parameter.argument), inputs[parameter.argument]
                fields = [(index, source, words[index] - start) for index in pointers]
                moving.append((parameter, list(words), fields))
            else:
                fixed.append((parameter, words))
        return cls(plan, fixed, moving, extra)

    def bind(self, addresses: Sequence[int]) -> Any:
        """Return the plan, pointed at inputs with these addresses."""
        plan, fixed, moving, _ = self
        for parameter, constants in fixed:
            if parameter.words != constants:
                parameter.set(*constants)
        for parameter, words, fields in moving:
            for word, source, offset in fields:
                words[word] = addresses[source] + offset
            parameter.set(*words)
        return plan


class Bindings(dict[Hashable, Binding]):
    """By signature. It holds no input."""

    def add(self, signature: Hashable, plan: Any, inputs: Mapping[str, int], extra: Any) -> None:
        if len(self) >= MAX_BINDINGS:
            self.clear()
        self[signature] = Binding.of(plan, inputs, extra)
