"""A bare loop of TF_SessionRun, as a C program has it: bare_loop.py LIBRARY MODEL FEED FETCH RUNS DIM...

It feeds random floats to a SavedModel, and prints the median seconds of a run. It uses nothing of tfsh.
"""

import ctypes
import math
import random
import statistics
import sys
import time
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

WARMUP = 5
TF_FLOAT = 1


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def main(library, model, feed, fetch, runs, *dims):
    lib = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    lib.TF_Message.restype = c_char_p

    def pointer(function, *arguments):
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def check():
        if lib.TF_GetCode(status):
            raise SystemExit(lib.TF_Message(status).decode())

    def output(name):
        node, index = name.split(":")
        operation = pointer(lib.TF_GraphOperationByName, graph, node.encode())
        if not operation:
            raise SystemExit(f"no node named {node}")
        return Output(operation, int(index))

    status, graph, options = map(pointer, (lib.TF_NewStatus, lib.TF_NewGraph, lib.TF_NewSessionOptions))
    tags = (c_char_p * 1)(b"serve")
    session = pointer(lib.TF_LoadSessionFromSavedModel, options, None, model.encode(), tags, 1, graph, None, status)
    check()
    shape = (c_int64 * len(dims))(*map(int, dims))
    count = math.prod(shape)
    tensor = pointer(lib.TF_AllocateTensor, TF_FLOAT, shape, len(shape), c_size_t(count * 4))
    (c_float * count).from_address(pointer(lib.TF_TensorData, tensor).value)[:] = [
        random.random() for _ in range(count)
    ]
    result, times = c_void_p(), []
    feeding, fetching = (byref(output(feed)), byref(tensor), 1), (byref(output(fetch)), byref(result), 1)
    for _ in range(WARMUP + int(runs)):
        start = time.perf_counter()
        lib.TF_SessionRun(session, None, *feeding, *fetching, None, 0, None, status)
        times.append(time.perf_counter() - start)
        check()
        lib.TF_DeleteTensor(result)
    print(statistics.median(times[WARMUP:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
