"""Time every kernel of calls at the library's limits, on a few multiprocessors.

It fails if one runs long enough for a display's watchdog to end it. It needs 40 GB of GPU memory.

python -m tests.benchmarks.longest_launches [WORD ...]    # only the cases whose names have one
"""

import collections
import sys
import time

from cuda.bindings import driver as cu

from tests.benchmarks.limit_cases import CASES
from tests.platforms.gpus import small
from tracker import release_memory
from tracker._runtime.device import EventNode, KernelNode
from tracker._runtime.driver import CudaDevice, _check

WATCHDOG_SECONDS = 2


def time_kernels(seconds):
    """Run each graph as a chain with events between its nodes, and list the times by kernel."""
    names, timed = {}, {}
    function, build, refresh, launch = (
        getattr(CudaDevice, name) for name in ("function", "build_graph", "refresh_node", "launch")
    )

    def named_function(device, module, name):
        names[(found := function(device, module, name)).ptr] = name
        return found

    def build_chain(device, nodes):
        events = [_check(cu.cuEventCreate(0)) for _ in range(len(nodes) + 1)]
        chain = [EventNode(events[0], ())]
        for node, event in zip(nodes, events[1:], strict=True):
            chain += node._replace(after=(len(chain) - 1,)), EventNode(event, (len(chain),))
        timed[id(graph := build(device, chain))] = nodes, events
        return graph

    def launch_and_time(device, graph, stream):
        launch(device, graph, stream)
        _check(cu.cuStreamSynchronize(stream))
        nodes, events = timed[id(graph)]
        for node, start, end in zip(nodes, events, events[1:], strict=False):
            if isinstance(node, KernelNode):
                milliseconds = _check(cu.cuEventElapsedTime(start, end))
                seconds[names[node.function.ptr]].append(milliseconds / 1000)

    CudaDevice.function, CudaDevice.build_graph = named_function, build_chain
    CudaDevice.refresh_node = lambda device, graph, index: refresh(device, graph, 2 * index + 1)
    CudaDevice.launch, CudaDevice.launch_if_ready = launch_and_time, lambda *_: False


def main(words):
    seconds, longest = collections.defaultdict(list), 0
    small()
    time_kernels(seconds)
    for name, case in CASES.items():
        if words and not any(word in name for word in words):
            continue
        seconds.clear()
        start = time.perf_counter()
        case()
        release_memory()
        slowest = sorted(seconds.items(), key=lambda item: -max(item[1]))[:3]
        listed = [f"{kernel} {max(times):.2f} s (of {len(times)})" for kernel, times in slowest]
        print(f"{name}, {time.perf_counter() - start:.0f} s: {', '.join(listed)}", flush=True)
        longest = max(longest, *slowest[0][1])
    print(f"The longest launch took {longest:.2f} s")
    return longest >= WATCHDOG_SECONDS


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
