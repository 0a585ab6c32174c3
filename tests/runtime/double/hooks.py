"""Puts the double beneath CuPy and cuda.bindings.

CuPy's modules reach CUDA through the tables of C functions that two of them export, so we swap those entries before
the others import them. An exception cannot cross such a call: it ends the process, with its traceback.
"""

import ctypes
import os
import re
import sys
import traceback

from tests.runtime.double.driver import Driver
from tests.runtime.double.gpu import Gpu

GPU = Gpu()
_STDERR = os.dup(2)  # from before pytest captures it
_TYPES = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "float": ctypes.c_float,
    "size_t": ctypes.c_size_t,
    "intptr_t": ctypes.c_ssize_t,
    "PyObject *": ctypes.py_object,
}
_signature_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


def _address(function, result, parameters):
    is_finalizing, nothing = sys.is_finalizing, None if result is ctypes.py_object else 0

    def guarded(*arguments):
        if is_finalizing():  # CuPy frees what it holds after this module is gone
            return nothing
        try:
            return function(*arguments)
        except Exception:
            os.write(_STDERR, "".join([*traceback.format_stack(), traceback.format_exc()]).encode())
            os._exit(1)

    callback = ctypes.CFUNCTYPE(result, *parameters)(guarded)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # it is called until the process ends
    return ctypes.cast(callback, ctypes.c_void_p).value


def _replace(module, name, method):
    signature = _signature_of(module.__pyx_capi__[name])
    result, declared = re.fullmatch(r"(.+?) ?\((.*)\)", ctypes.string_at(signature).decode()).groups()
    declared = [] if declared == "void" else declared.split(", ")
    required = [_TYPES[parameter] for parameter in declared if "__pyx" not in parameter]

    def call(*arguments):
        given = list(arguments[: len(required)])
        if optional := sum(arguments[len(required) + 1 :], start=0):  # a struct: a count, then the one value
            given.append((ctypes.c_int * 2).from_address(optional)[1])
        return method(*given)

    parameters = required + [ctypes.c_size_t if "*" in extra else ctypes.c_int for extra in declared[len(required) :]]
    module.__pyx_capi__[name] = _capsule(_address(call, _TYPES[result], parameters), signature, None)
    setattr(module, name, method)


def install():
    from cupy_backends.cuda.api import driver, runtime

    for module in (runtime, driver):
        for name in set(module.__pyx_capi__) & set(vars(Gpu)):
            _replace(module, name, getattr(GPU, name))

    stub = Driver(GPU)
    functions = {
        name.encode(): _address(getattr(stub, name), ctypes.c_int, function.__annotations__.values())
        for name, function in vars(Driver).items()
        if name.startswith("cu")
    }
    look_up = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "look_up")
    look_up.value = _address(functions.get, ctypes.c_void_p, [ctypes.c_char_p])
