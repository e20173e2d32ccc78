"""Run a SavedModel through the C++ loader that TF Serving uses, importing no Python TensorFlow.

Usage: python load_with_c_api.py DIRECTORY INPUTS.npy INPUT_TENSOR BOOLEAN_OUTPUT_TENSOR
"""

import ctypes
import importlib.util
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

FLOAT = 1


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def main(directory, inputs_path, input_name, output_name):
    package_directory = Path(importlib.util.find_spec("tensorflow").origin).parent
    library = ctypes.CDLL(str(package_directory / "libtensorflow_cc.so.2"))

    def call_function(name, *arguments, returns=c_void_p):
        function = getattr(library, name)
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def check_status():
        assert call_function("TF_GetCode", status, returns=c_int) == 0, call_function(
            "TF_Message", status, returns=c_char_p
        )

    status, graph, tags = (
        call_function("TF_NewStatus"),
        call_function("TF_NewGraph"),
        (c_char_p * 1)(b"serve"),
    )
    session = call_function(
        "TF_LoadSessionFromSavedModel",
        call_function("TF_NewSessionOptions"),
        None,
        directory.encode(),
        tags,
        1,
        graph,
        None,
        status,
    )
    check_status()
    x = np.load(inputs_path)
    tensor = call_function(
        "TF_AllocateTensor", FLOAT, x.ctypes.shape_as(c_int64), x.ndim, c_size_t(x.nbytes)
    )
    ctypes.memmove(call_function("TF_TensorData", tensor), x.ctypes.data, x.nbytes)

    def find_tensor(name):
        operation, index = name.split(":")
        return Output(
            call_function("TF_GraphOperationByName", graph, operation.encode()), int(index)
        )

    feed, fetch = find_tensor(input_name), find_tensor(output_name)
    result = c_void_p()
    call_function(
        "TF_SessionRun",
        session,
        None,
        byref(feed),
        byref(tensor),
        1,
        byref(fetch),
        byref(result),
        1,
        None,
        0,
        None,
        status,
    )
    check_status()
    abstain = ctypes.cast(call_function("TF_TensorData", result), POINTER(ctypes.c_bool))
    assert not {"tensorflow", "keras", "keras_risan"} & set(sys.modules)
    print(json.dumps(abstain[: len(x)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
