"""One named input per column of a wide table, without tracing each.

TensorFlow spends milliseconds on each argument of a traced function. A wide table is therefore
traced with one matrix per column type, and its named inputs are then added to the saved graph.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_risan.export import table_ops
from keras_risan.export.endpoints import Endpoint
from keras_risan.inputs.schema import InputSchema

MIN_COLUMNS = 500


def pack_endpoints(schema: InputSchema, endpoints: Mapping[str, Endpoint]) -> dict[str, Endpoint]:
    """Return `endpoints` with one (rows, columns) input per column type, named after the type."""
    groups, encode = table_ops.group_columns(schema), table_ops.build_matrix_encoder(schema)
    return {
        name: Endpoint(
            [
                tf.TensorSpec((None, len(indices)), endpoint.specs[indices[0]].dtype, kind)
                for kind, indices in groups.items()
            ],
            encode,
        )
        for name, endpoint in endpoints.items()
    }


def _replace_with_stack(graph: Any, matrix: Any, inputs: Any, names: list[str]) -> None:
    """Turn the placeholder `matrix` into a stack of new placeholders, and list those in `inputs`."""
    dtype, shape = matrix.attr["dtype"].type, tf.TensorShape([None]).as_proto()
    matrix.op = "Pack"
    matrix.ClearField("attr")
    matrix.attr["T"].type, matrix.attr["N"].i, matrix.attr["axis"].i = dtype, len(names), 1
    for name in names:
        node = graph.node.add(name=f"{matrix.name}/{name}", op="Placeholder")
        node.attr["dtype"].type = dtype
        node.attr["shape"].shape.CopyFrom(shape)
        matrix.input.append(node.name)
        inputs[name].name, inputs[name].dtype = f"{node.name}:0", dtype
        inputs[name].tensor_shape.CopyFrom(shape)


def unpack_inputs(directory: Path, schema: InputSchema) -> None:
    """Give each signature of the SavedModel in `directory` one input per column.

    The model must have been traced with `pack_endpoints`, and have no lookup tables or assets.
    """
    path = directory / tf.saved_model.SAVED_MODEL_FILENAME_PB
    model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    (meta_graph,) = model.meta_graphs
    # Without the objects, which keep the matrix inputs, Python loads the graph as TF Serving does.
    meta_graph.ClearField("object_graph_def")
    del meta_graph.signature_def["__saved_model_init_op"]  # There is nothing to initialize.
    nodes = {f"{node.name}:0": node for node in meta_graph.graph_def.node}
    names = table_ops.make_identifiers([column.name for column in schema.features])
    groups = table_ops.group_columns(schema)
    for signature in meta_graph.signature_def.values():
        matrices = {kind: nodes[tensor.name] for kind, tensor in signature.inputs.items()}
        signature.ClearField("inputs")
        for kind, matrix in matrices.items():
            column_names = [names[index] for index in groups[kind]]
            _replace_with_stack(meta_graph.graph_def, matrix, signature.inputs, column_names)
    path.write_bytes(model.SerializeToString())
    (directory / "fingerprint.pb").unlink(missing_ok=True)  # It is of the traced graph.
