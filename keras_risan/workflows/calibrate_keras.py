"""A run around a Keras classifier, or around an abstaining model that was fitted by hand."""

from dataclasses import replace

import keras
import numpy as np
import pandas as pd

from keras_risan.data.arrays import ArraySource
from keras_risan.data.dataset import Dataset
from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source, describe_source, load_labeled_data, open_source
from keras_risan.data.splits import Split, create_split
from keras_risan.data.tables import TableSource
from keras_risan.inputs.schema import InputSchema
from keras_risan.inputs.table.names import find_column
from keras_risan.inputs.table.numeric import NumberColumn
from keras_risan.inputs.table.type_inference import infer_columns
from keras_risan.inputs.table.unused import EmptyColumn, FreeTextColumn, IdColumn, IgnoredColumn
from keras_risan.models.base import AbstainingModel
from keras_risan.models.existing import ExistingClassifier
from keras_risan.models.loading import require_reloadable
from keras_risan.predictors.pipeline import build_pipeline
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.workflows import external_runs
from keras_risan.workflows.external_runs import NewRunRequest
from keras_risan.workflows.run import Run
from keras_risan.workflows.write_results import score_rows


def _infer_table_schema(
    frame: pd.DataFrame, target: str, width: int, options: ReadOptions
) -> InputSchema:
    """Return a schema that passes `width` numeric columns on as they are."""
    overrides = {find_column(name, frame.columns): kind for name, kind in options.columns.items()}
    group = options.group_column and find_column(options.group_column, frame.columns)
    columns = infer_columns(
        frame.drop(columns=target), overrides | ({group: "ignore"} if group else {})
    )
    inputs = columns
    if len(inputs) != width:
        inputs = [c for c in columns if not isinstance(c, IdColumn | IgnoredColumn | EmptyColumn)]
    if len(inputs) != width or any(
        c.is_time or isinstance(c, FreeTextColumn) or c.width > 1 for c in inputs
    ):
        raise RisanError(
            f"The model takes {width} numbers per row, and the table has "
            f"{format_names(column.name for column in inputs)}. Give it the columns that it was "
            "trained on, as numbers, in their order."
        )
    separators = {c.name: c.decimal_separator for c in columns if isinstance(c, NumberColumn)}
    columns = [
        NumberColumn(c.name, separators.get(c.name, ".")) if c in inputs else c for c in columns
    ]
    ids = [column for column in columns if isinstance(column, IdColumn)]
    entity = next((column.name for column in ids if column.role == "entity"), None)
    group = group or (entity if options.group is None else None)
    id_column = ids[0].name if ids else None
    return InputSchema("table", (), "float32", columns, target, id_column, group_column=group)


def _infer_schema(classifier: keras.Model, source: Source, options: ReadOptions) -> InputSchema:
    """Return the schema that gives `classifier` its inputs unchanged."""
    opened = open_source(source, options)
    shape = getattr(classifier, "input_shape", None)
    if not isinstance(shape, tuple) or None in shape[1:]:
        if not isinstance(opened, ArraySource):
            raise RisanError(
                "The model needs one input of a fixed shape, or else data as `(x, y)`."
            )
        shape = np.shape(opened.x)
    if len(shape) == 4:
        has_files = not isinstance(opened, ArraySource)
        dtype = "uint8" if has_files else "float32"
        return InputSchema("image", shape[1:], dtype, resize=has_files, max_pixel_value=255.0)
    if not isinstance(opened, TableSource):
        return InputSchema("array", shape[1:])
    frame = opened.read([options.target] if options.target else [])
    target = find_column(opened.target or options.target or frame.columns[-1], frame.columns)
    return _infer_table_schema(frame, target, shape[1], options)


def _add_absent_classes(classifier: keras.Model, data: Dataset) -> Dataset:
    """If the labels are indices, return `data` with one class for each of the model's outputs."""
    shape = getattr(classifier, "output_shape", None)
    class_count = max(2, (shape[-1] or 0) if isinstance(shape, tuple) else 0)
    names = [str(label) for label in data.classes or ()]
    if len(names) >= class_count or not set(names) <= set(map(str, range(class_count))):
        return data
    return replace(data, y=np.array(names, "int32")[data.y], classes=list(range(class_count)))


def _split_rows(data: Dataset, point: OperatingPoint, seed: int) -> Split:
    share = external_runs.CERTIFICATION_SHARE if point.rate else 0.0
    return create_split(data, seed, certification_share=share)


def _calibrate_classifier(classifier: keras.Model, source: Source, request: NewRunRequest) -> Run:
    options = request.calibration.read_options
    schema = _infer_schema(classifier, source, options)
    data = load_labeled_data(source, schema, list(request.classes), options)
    data = data if request.classes else _add_absent_classes(classifier, data)
    classes = list(data.classes or ())
    model = ExistingClassifier.from_classifier(classifier, data.x, classes)
    if data.x.ndim == 4 and not schema.resize:
        low, high = np.nanmin(data.x), np.nanmax(data.x)
        schema = InputSchema.from_arrays(schema.shape, data.x.dtype.name, low, high)
    model.set_schema(schema)
    point = request.calibration.point.resolve(classes)
    split = _split_rows(data, point, request.seed)
    indices = split.development
    pipeline = build_pipeline(schema, model, data.x, data.y, indices, indices, groups=split.groups)
    calibration = score_rows(pipeline, data, split, indices)
    # With two classes, a model that is merely poor can look inverted.
    warnings = external_runs.check_class_order(calibration, classes, is_strict=len(classes) > 2)
    note = f"The model's outputs are read as {format_names(classes, 20)}, in that order."
    data = replace(data.with_notes(note), warnings=[*data.warnings, *warnings])
    return external_runs.write_external_run(
        request, describe_source(source), data, split, pipeline, point, calibration, "softmax"
    )


def _calibrate_abstaining(model: AbstainingModel, source: Source, request: NewRunRequest) -> Run:
    original = model.pipeline
    if not model.built or original.schema is None:
        raise RisanError(
            "A run needs a model that was fitted on one array or one table. Fit it first; for "
            "other inputs, use its `calibrate` and `export` methods."
        )
    if request.classes:
        raise RisanError("`classes` does not apply to an abstaining model, which stores its own.")
    options = request.calibration.read_options
    data = load_labeled_data(source, original.schema, original.classes, options)
    point = request.calibration.update_point(model.get_default_point(), keeps_noise=False)
    point = point.resolve(original.classes)
    split = _split_rows(data, point, request.seed)
    calibration = score_rows(original, data, split, split.development)
    method = type(model).__name__.lower()
    try:
        run = external_runs.write_external_run(
            request, describe_source(source), data, split, original, point, calibration, method
        )
    finally:
        model.set_pipeline(original)
    # The caller may go on training `model`, so the run loads its own copy.
    return run if run.is_dry_run else Run(run.directory)


def calibrate_keras_model(model: keras.Model, source: Source, request: NewRunRequest) -> Run:
    """Return a new run around `model`, whose weights do not change."""
    require_reloadable(model)
    if isinstance(model, AbstainingModel):
        return _calibrate_abstaining(model, source, request)
    return _calibrate_classifier(model, source, request)
