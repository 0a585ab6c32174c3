"""The driver functions that xqajit calls through cuda.bindings, with the parameters that cuda.h gives them."""

import ctypes
from ctypes import POINTER, c_int, c_uint32, c_uint64, c_void_p

_SUCCESS, _INVALID_VALUE, _INVALID_CONTEXT = 0, 1, 201
_CAPTURE_ACTIVE = 1
_UINT8, _UINT16, _UINT32, _UINT64 = 0, 1, 2, 4
_LEGACY_STREAM, _PROGRAMMATIC_STREAM_SERIALIZATION = 1, 6


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("stream", c_uint64),
        ("attributes", POINTER(_Attribute)),
        ("count", c_uint32),
    )


class Driver:
    def __init__(self, gpu):
        self._gpu, self._user_objects = gpu, {}

    def cuDriverGetVersion(self, version: POINTER(c_int)):
        version[0] = self._gpu.driver_version
        return _SUCCESS

    def cuLaunchKernelEx(self, config: POINTER(_Config), function: c_void_p, pointers: c_void_p, extra: c_void_p):
        config = config[0]
        if not self._gpu.thread.has_context:
            return _INVALID_CONTEXT
        if self._gpu.error:
            return self._gpu.error
        if not 0 < config.block[0] <= 1024:
            return _INVALID_VALUE
        attributes = {each.id: each.value[0] for each in config.attributes[: config.count]}
        dependent = bool(attributes.pop(_PROGRAMMATIC_STREAM_SERIALIZATION, 0))
        assert config.block[1:] == [1, 1] and not attributes and not extra
        stream = 0 if config.stream == _LEGACY_STREAM else config.stream
        self._gpu.launch(
            function, tuple(config.grid), config.block[0], config.shared_bytes, stream, pointers, dependent
        )
        return _SUCCESS

    def cuThreadExchangeStreamCaptureMode(self, mode: POINTER(c_int)):
        thread = self._gpu.thread
        if not thread.has_context:
            return _INVALID_CONTEXT
        mode[0], thread.capture_mode = thread.capture_mode, mode[0]
        return _SUCCESS

    def cuStreamGetCaptureInfo(
        self, stream: c_void_p, status: POINTER(c_int), number: POINTER(c_uint64), graph: POINTER(c_void_p)
    ):
        status[0] = _CAPTURE_ACTIVE
        number[0] = graph[0] = self._gpu.capturing[stream].handle
        return _SUCCESS

    def cuUserObjectCreate(
        self, handle: POINTER(c_void_p), pointer: c_void_p, destroy: c_void_p, count: c_uint32, flags: c_uint32
    ):
        assert (count, flags) == (1, 1), "one reference, and CU_USER_OBJECT_NO_DESTRUCTOR_SYNC"
        handle[0] = self._gpu.new_handle()
        self._user_objects[handle[0]] = lambda: ctypes.CFUNCTYPE(None, c_void_p)(destroy)(pointer)
        return _SUCCESS

    def cuGraphRetainUserObject(self, graph: c_void_p, handle: c_void_p, count: c_uint32, flags: c_uint32):
        assert (count, flags) == (1, 1), "the caller's one reference moves to the graph"
        self._gpu.graphs[graph].destructors.append(self._user_objects.pop(handle))
        return _SUCCESS

    def cuTensorMapEncodeTiled(
        self,
        encoded: c_void_p,
        data_type: c_int,
        rank: c_uint32,
        address: c_void_p,
        dims: POINTER(c_uint64),
        strides: POINTER(c_uint64),
        box: POINTER(c_uint32),
        element_strides: POINTER(c_uint32),
        interleave: c_int,
        swizzle: c_int,
        promotion: c_int,
        fill: c_int,
    ):
        from xqajit.emulator import TensorMap

        if not self._gpu.thread.has_context:
            return _INVALID_CONTEXT
        if encoded % 64:
            return _INVALID_VALUE
        assert element_strides[:rank] == [1] * rank and not interleave and not fill
        itemsize = {_UINT8: 1, _UINT16: 2, _UINT32: 4, _UINT64: 8}[data_type]
        tensor_map = TensorMap(
            address,
            itemsize,
            tuple(dims[:rank]),
            tuple(strides[: rank - 1]),
            tuple(box[:rank]),
            [0, 32, 64, 128][swizzle],
        )
        tensor_map.check()
        opaque = b"\xff" * 120 + self._gpu.new_handle().to_bytes(8, "little")
        self._gpu.tensor_maps[opaque[-8:]] = tensor_map
        ctypes.memmove(encoded, opaque, len(opaque))
        return _SUCCESS
