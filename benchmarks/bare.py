"""The least that a run can cost from Python: open the library, load, run once.

bare.py LIBRARY SAVED_MODEL INPUT_OP SHAPE OUTPUT_OP    feeds zeros
bare.py LIBRARY GRAPH_DEF INPUT_OP IN.npy OUTPUT_OP OUT.npy
"""

import ctypes
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

library, model, input_op, source, output_op, *target = sys.argv[1:]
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


status, graph, options = call("TF_NewStatus"), call("TF_NewGraph"), call("TF_NewSessionOptions")
if target:
    import numpy as np

    with open(model, "rb") as file:
        data = file.read()
    buffer = call("TF_NewBufferFromString", data, c_size_t(len(data)))
    tf.TF_GraphImportGraphDef(graph, buffer, call("TF_NewImportGraphDefOptions"), status)
    session = call("TF_NewSession", graph, options, status)
    array = np.load(source)
    shape, size = array.shape, array.nbytes
else:
    tags = (c_char_p * 1)(b"serve")
    session = call("TF_LoadSessionFromSavedModel", options, None, model.encode(), tags, 1, graph, None, status)
    shape, size = [int(size) for size in source.split(",")], 4
    for each in shape:
        size *= each
check()
feed = call("TF_AllocateTensor", 1, (c_int64 * len(shape))(*shape), len(shape), c_size_t(size))
if target:
    ctypes.memmove(call("TF_TensorData", feed), array.ctypes.data, size)
else:
    ctypes.memset(call("TF_TensorData", feed), 0, size)
ends = [ctypes.byref(Output(call("TF_GraphOperationByName", graph, op.encode()), 0)) for op in (input_op, output_op)]
result = c_void_p()
tf.TF_SessionRun(session, None, ends[0], ctypes.byref(feed), 1, ends[1], ctypes.byref(result), 1, None, 0, None, status)
check()
values = ctypes.cast(call("TF_TensorData", result), ctypes.POINTER(ctypes.c_float))
if target:
    np.save(target[0], np.ctypeslib.as_array(values, shape))
else:
    print(values[0])
