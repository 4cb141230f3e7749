"""Put a public call on the fast path, which `_runtime/bindings.py` describes."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tracker._api import backends
from tracker._inputs.points import MAX_POINTS
from tracker._results.base import Flow, Keypoints, Result
from tracker._results.tracks import Tracks
from tracker._runtime import gpus
from tracker._runtime.signatures import READERS, UNREADABLE, ArrayRef

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", bound=Result)

_PLAIN = frozenset((int, float, bool, str, type(None)))  # which never change, and hold nothing


def with_fast_path(
    *inputs: str,
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """For a call of one plan. `inputs` names its first arguments, which are arrays or results."""
    count = len(inputs)

    def decorate(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(call)
        def cached(*given: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
            # The types tell True from 1, which a check may refuse.
            values = given[count:] + tuple(named.values())
            refs, key = [], [call, backends.default(), values, *named, *map(type, values)]
            context = None
            try:
                for index in range(count):
                    if (read := READERS[type(given[index])]) is None:
                        break
                    refs.append(ref := read(given[index]))
                    key.append(ref[0])
                else:
                    if context := gpus.context_of(ref[1]):
                        for _, _, address, producer, _ in refs:
                            if type(producer) is int and context.runtime.device.driver.memory_at(
                                address
                            ):
                                raise LookupError("more than its stream can write it")
                        binding = context.plans.bindings.get(signature := tuple(key))
            except UNREADABLE:  # or an array is named, or an argument cannot be hashed
                context = None
            if context is None:
                return call(*given, **named)
            if binding is not None:
                with context:
                    table = context.launch(binding.bind(context.known_inputs(refs)))
                context.plans.touch(binding.plan)
                kind, arguments = binding.extra
                return kind(table, *arguments)  # type: ignore[no-any-return]

            result = call(*given, **named)
            if result._table is not None and _PLAIN.issuperset(map(type, values)):
                # Not sooner: it holds plans, whose memory the call may have needed.
                bindings, addresses = context.plans.bindings, [ref[2] for ref in refs]
                if plan := context.plan_of(result._table, addresses):
                    extra = type(result), result._arguments()
                    bindings.add(signature, plan, dict(zip(inputs, addresses, strict=True)), extra)
            return result

        return cached

    return decorate


def _ref_to_result(result: Result) -> ArrayRef:
    table = result._table
    if table is None or result._capacity > MAX_POINTS:  # then its length is read on the host
        raise LookupError("it is not read on the device")
    gpu = table.runtime.device.index
    signature = table.layout, result._capacity, bool(table.checks), gpu
    return signature, gpu, table.start, table, table.block


READERS.update(dict.fromkeys((Keypoints, Flow, Tracks), _ref_to_result))
