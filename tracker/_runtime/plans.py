"""Keep the plans that a context has built, for as long as they are likely to be used again."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from tracker._runtime.bindings import Bindings
from tracker._runtime.graph import Graph
from tracker._runtime.runtime import Runtime
from tracker._runtime.table import Check, Layout

_MAX_PLANS = 32
_MIN_PLANS, _MIN_OF_A_KIND = 8, 3  # kept whatever they weigh: one frame's calls
_PLAN_BYTES = 256 << 20
_PLAN_LIFETIME = 256  # uses of other plans, after which an unused one goes
_EVICTION_PERIOD = 32  # uses of plans


class Plan(Protocol):
    """One operation at one size and parameter set."""

    graph: Graph
    layout: Layout  # of its output
    checks: list[Check]
    spare_bytes: int  # in the output's block, after every camera's table
    mirrored: bool  # or else it writes nothing to the host, and a read downloads
    last_use: int


_Plan = TypeVar("_Plan", bound=Plan)


class Plans:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._plans: dict[Hashable, Any] = {}
        self._uses = 0
        self.bindings = Bindings()  # they go when any plan does

    def get(self, kind: Callable[..., _Plan], *arguments: Hashable) -> _Plan:
        """Return `kind(runtime, *arguments)`, building it if need be."""
        plan: _Plan | None = self._plans.get((kind, arguments))
        if plan is None:
            self._evict(make_room=True)
            plan = self._plans[kind, arguments] = kind(self._runtime, *arguments)
        self.touch(plan)
        return plan

    def touch(self, plan: Plan) -> None:
        """Count a use."""
        plan.last_use = self._uses = self._uses + 1
        if self._uses % _EVICTION_PERIOD == 0:
            self._evict(make_room=False)

    def latest(self) -> Plan | None:
        """Return the plan that was used last, if it is still kept."""
        return next((plan for plan in self._plans.values() if plan.last_use == self._uses), None)

    def clear(self) -> None:
        """Any thread may call: the context's own goes on with the dictionaries that it has."""
        self._plans, self.bindings = {}, Bindings()

    def _evict(self, make_room: bool) -> None:
        plans, expired = self._plans, self._uses - _PLAN_LIFETIME
        if not make_room and all(plan.last_use >= expired for plan in plans.values()):
            return
        weight = sum(plan.graph.nbytes for plan in plans.values())
        of_kind = Counter(map(type, plans.values()))
        for key, plan in sorted(plans.items(), key=lambda item: item[1].last_use):
            spare = len(plans) >= _MIN_PLANS or of_kind[type(plan)] >= _MIN_OF_A_KIND
            full = len(plans) >= _MAX_PLANS or (spare and weight > _PLAN_BYTES)
            if (make_room and full) or plan.last_use < expired:
                self.bindings = Bindings()
                weight -= plans.pop(key).graph.nbytes
                of_kind[type(plan)] -= 1
