"""The least that scoring can cost: load the ranking model, then run it on tensors that are ready.

bare_batches.py LIBRARY SAVED_MODEL ROWS    prints the seconds that making the tensors took, which do not count
"""

import ctypes
import random
import sys
import time
from array import array
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

BATCH, FLOAT, STRING, INT64, STRING_BYTES = 4096, 1, 7, 9, 24
library, model, rows = sys.argv[1], sys.argv[2], int(sys.argv[3])
tf = ctypes.CDLL(library)


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call(name, *arguments):
    function = getattr(tf, name)
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def check():
    if tf.TF_GetCode(status):
        sys.exit(ctypes.string_at(call("TF_Message", status)).decode())


def tensor(name, size):
    dtype = {"f": FLOAT, "s": STRING, "i": INT64}[name[0]]
    item_bytes = {FLOAT: 4, STRING: STRING_BYTES, INT64: 8}[dtype]
    made = call("TF_AllocateTensor", dtype, (c_int64 * 1)(size), 1, c_size_t(size * item_bytes))
    data = call("TF_TensorData", made)
    if dtype != STRING:
        values = array("f", [random.random() for _ in range(size)]) if dtype == FLOAT else array("q", range(size))
        ctypes.memmove(data, values.tobytes(), size * item_bytes)
        return made
    for at in range(size):
        word, place = b"w%d" % random.randrange(5000), c_void_p(data.value + at * STRING_BYTES)
        tf.TF_StringInit(place)
        tf.TF_StringCopy(place, word, c_size_t(len(word)))
    return made


def port(name):
    return Output(call("TF_GraphOperationByName", graph, name.encode()), 0)


status, graph, options = call("TF_NewStatus"), call("TF_NewGraph"), call("TF_NewSessionOptions")
tags = (c_char_p * 1)(b"serve")
session = call("TF_LoadSessionFromSavedModel", options, None, model.encode(), tags, 1, graph, None, status)
check()
names = [*(f"f{at}" for at in range(40)), *(f"s{at}" for at in range(15)), "id"]
inputs = (Output * len(names))(*(port(f"serving_default_{name}") for name in names))
output = ctypes.byref(port("StatefulPartitionedCall"))
sizes = [min(BATCH, rows - start) for start in range(0, rows, BATCH)]
started = time.perf_counter()
ready = {size: (c_void_p * len(names))(*(tensor(name, size) for name in names)) for size in set(sizes)}
print(time.perf_counter() - started)
for size in sizes:
    result = c_void_p()
    tf.TF_SessionRun(
        session, None, inputs, ready[size], len(names), output, ctypes.byref(result), 1, None, 0, None, status
    )
    check()
    tf.TF_DeleteTensor(result)
