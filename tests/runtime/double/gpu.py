"""Two small GPUs that keep CUDA's rules on devices, streams and capture. The methods have CuPy's names."""

import ctypes
import gc
import itertools
import os
import re
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
_MAX_DYNAMIC_SHARED_BYTES, _DEVICE_MEMORY = 8, 2
_CAPABILITY = int(os.environ["GPU_DOUBLE"])
_ATTRIBUTES = {75: _CAPABILITY // 10, 76: _CAPABILITY % 10, 16: 2, 38: 1 << 20}  # the last: SMs and bytes of L2


def is_marked_large(tensor_map):
    return bool(tensor_map[10] & 0x20)


class _Thread(threading.local):
    device, context, capture_mode = 0, 0, GLOBAL

    @property
    def has_context(self):
        return bool(self.context)


@dataclass
class Graph:
    handle: int
    mode: int
    work: list = field(default_factory=list)
    destructors: list = field(default_factory=list)
    copies: int = 1


@dataclass
class Function:
    program: object
    device: int
    shared_limit: int = 48 * 1024


@dataclass
class Launched:
    """A launch, as the driver got it."""

    function: Function
    stream: int
    grid: tuple
    threads: int
    shared_bytes: int
    arguments: list
    dependent: bool
    context: int

    @property
    def params(self):
        return np.frombuffer(self.arguments[0], self.function.program.params_dtype)[0]


class Gpu:
    driver_version = 13000
    error = 0  # what a faulting kernel leaves in the context, for the rest of the process

    def __init__(self):
        self.thread, self.new_handle = _Thread(), itertools.count(0x1000, 0x10).__next__
        self.launches, self.waits, self.recorded_on = [], [], {}
        self.memory, self.streams, self.functions, self.events = {}, {}, {}, {}
        self.capturing, self.graphs, self.tensor_maps = {}, {}, {}
        self.primary_contexts = [self.new_handle() for _ in range(self.getDeviceCount())]
        self.contexts = {context: device for device, context in enumerate(self.primary_contexts)}

    def _unsafe_in_capture(self, what):
        if self.thread.capture_mode != RELAXED:
            assert all(graph.mode == RELAXED for graph in self.capturing.values()), f"{what} would end the capture"

    def _enqueue(self, stream, work):
        if stream in self.capturing:
            self.capturing[stream].work.append(work)
        else:
            work()

    def getDeviceCount(self):
        return 2

    def getDevice(self):
        return self.thread.device

    def setDevice(self, device):
        self.ctxSetCurrent(self.primary_contexts[device])

    def _ensure_context(self):
        if not self.thread.context:
            self.setDevice(self.thread.device)

    def ctxGetCurrent(self):
        return self.thread.context

    def ctxSetCurrent(self, context):
        self.thread.device, self.thread.context = self.contexts[context], context

    def new_green_context(self, device):
        context = self.new_handle()
        self.contexts[context] = device
        return context

    def deviceGetAttribute(self, attribute, device):
        return _ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, device):
        return {"name": b"GPU double"}

    def deviceSynchronize(self):
        assert not self.capturing, "waiting for the device would end the capture"
        self.waits.append("device")
        if self.error:
            from cupy.cuda.runtime import CUDARuntimeError

            raise CUDARuntimeError(self.error)

    def malloc(self, size):
        self._unsafe_in_capture("cudaMalloc")
        block = np.full(size + 256, 0xFF, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        self.memory[block.ctypes.data] = block, self.thread.device
        return block.ctypes.data

    def free(self, address):
        del self.memory[address]

    def pointerGetMemoryType(self, address):
        return _DEVICE_MEMORY

    def memcpy(self, target, source, size, kind):
        self.waits.append("copy")
        ctypes.memmove(target, source, size)

    def memcpyAsync(self, target, source, size, kind, stream):
        self._enqueue(stream, partial(ctypes.memmove, target, source, size))

    def memsetAsync(self, address, value, size, stream):
        self._enqueue(stream, partial(ctypes.memset, address, value, size))

    def streamCreateWithPriority(self, flags, priority):
        handle = self.new_handle()
        self.streams[handle] = self.thread.device
        return handle

    def streamDestroy(self, stream):
        del self.streams[stream]

    def streamSynchronize(self, stream):
        self._unsafe_in_capture("waiting for a stream")
        assert stream not in self.capturing, "a capturing stream cannot be awaited"
        self.waits.append(stream)

    def streamIsCapturing(self, stream):
        return stream in self.capturing

    def streamBeginCapture(self, stream, mode=RELAXED):
        graph = self.capturing[stream] = Graph(self.new_handle(), mode)
        self.graphs[graph.handle] = graph

    def streamEndCapture(self, stream):
        return self.capturing.pop(stream).handle

    def graphInstantiate(self, graph):
        self.graphs[graph].copies += 1
        return graph

    def graphLaunch(self, graph, stream):
        for work in self.graphs[graph].work:
            work()

    def graphDestroy(self, graph):
        self.graphs[graph].copies -= 1
        if not self.graphs[graph].copies:
            for destroy in self.graphs.pop(graph).destructors:
                destroy()

    graphExecDestroy = graphDestroy

    def eventCreateWithFlags(self, flags):
        return self.new_handle()

    def eventRecord(self, event, stream):
        self.events[event] = time.perf_counter()
        self.recorded_on[event] = stream

    def eventElapsedTime(self, start, end):
        return 1000 * (self.events[end] - self.events[start])

    def eventSynchronize(self, event):
        self.waits.append("event")

    def streamWaitEvent(self, stream, event, flags=0):
        source = self.recorded_on[event]
        assert stream not in self.capturing or source in self.capturing, "a capture cannot wait for work outside it"
        self.waits.append((stream, "after", source))

    def eventDestroy(self, handle):
        pass

    moduleUnload = eventDestroy

    def moduleLoad(self, path):
        from xqajit.runtime.record import Program

        self._unsafe_in_capture("cuModuleLoad")
        cubin, handle = Path(path).read_bytes(), self.new_handle()
        # The emulator needs the PTX that was made with this cubin.
        program = next(known for known in gc.get_objects() if type(known) is Program and known.cubin == cubin)
        self.functions[handle] = Function(program, self.thread.device)
        return handle

    def moduleGetFunction(self, module, name):
        assert f".entry {name}(" in self.functions[module].program.ptx, f"the module has no kernel {name}"
        return module

    def funcSetAttribute(self, function, attribute, value):
        assert attribute == _MAX_DYNAMIC_SHARED_BYTES and value <= 227 * 1024
        self.functions[function].shared_limit = value

    def launch(self, handle, grid, threads, shared_bytes, stream, pointers, dependent):
        function, device = self.functions[handle], self.thread.device
        assert function.device == device == self.streams.get(stream, device), "module, stream and device differ"
        assert shared_bytes <= function.shared_limit, "shared memory beyond the limit that was asked for"
        entry = re.search(r"\.entry \w+\((.*?)\)", function.program.ptx, re.DOTALL)[1]
        sizes = [int(size) for size in re.findall(r"\[(\d+)\]", entry)]
        addresses = (ctypes.c_void_p * len(sizes)).from_address(pointers)
        arguments = list(map(ctypes.string_at, addresses, sizes))
        launched = Launched(function, stream, grid, threads, shared_bytes, arguments, dependent, self.thread.context)
        self.launches.append(launched)
        self._enqueue(stream, partial(self.emulate, launched))

    def tensor_map_in(self, opaque):
        """Every map is marked as large, as a faulty driver marks them, and Blackwell faults on a small one that is."""
        tensor_map = self.tensor_maps[opaque[-8:]]
        steps = zip(tensor_map.dims, (tensor_map.itemsize, *tensor_map.strides), strict=True)
        is_small = sum((size - 1) * stride for size, stride in steps) + tensor_map.itemsize < 128 * 1024
        assert is_marked_large(opaque) != (is_small and _CAPABILITY >= 100), "bit 85 of the tensor map is wrong"
        return tensor_map

    def emulate(self, launched):
        """The attribute that the driver got says whether the launch may overlap another, whatever its PTX holds."""
        from xqajit.emulator import Buffer, Emulator

        packed, *maps = launched.arguments
        maps, program = [self.tensor_map_in(opaque) for opaque in maps], launched.function.program
        words = [*np.frombuffer(packed, "u8", len(packed) // 8).tolist(), *(known.address for known in maps)]
        buffers = [
            Buffer(f"allocation {start:#x}", start, block.shape, (1,), 1, True)
            for start, (block, device) in list(self.memory.items())
            if device == launched.function.device and any(start <= word < start + block.size for word in words)
        ]
        Emulator(f"sm_{_CAPABILITY}", _ATTRIBUTES[16]).launch(
            program.ptx,
            grid=launched.grid,
            threads=launched.threads,
            shared_bytes=launched.shared_bytes,
            params=[packed, *maps],
            buffers=buffers,
            source=program.source,
            place_of=program.place_of,
            dependent=launched.dependent,
        )
