"""`kr.explain` and `risan explain`: why inputs were answered or abstained on."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_risan.data.dataset import InputBatch
from keras_risan.data.sources import Source, iterate_input_batches
from keras_risan.explanation.feature_attribution import (
    BACKGROUND_ROW_COUNT,
    compute_column_attributions,
)
from keras_risan.explanation.output_files import find_unused_stem
from keras_risan.explanation.tables import tabulate_explanations, tabulate_words
from keras_risan.gradcam import MAP_TYPES
from keras_risan.inputs.schema import InputSchema
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.runs import directory as layout
from keras_risan.utils.csv_output import write_csv
from keras_risan.utils.errors import RisanError, make_unknown_choice_error
from keras_risan.utils.progress import forward_logs
from keras_risan.utils.types import Array, MessageCallback, PathLike
from keras_risan.workflows.predict import build_output_frame
from keras_risan.workflows.run import Run, load

logger = logging.getLogger(__name__)

_STORED_EXAMPLE_COUNT = 8


def _validate_options(schema: InputSchema, layer: str | None, map: str) -> bool:
    """Return whether `schema` describes images. Raise if it or the options cannot be explained."""
    if map not in MAP_TYPES:
        raise make_unknown_choice_error("map", map, MAP_TYPES)
    if len(schema.shape) not in (1, 3):
        raise RisanError(f"Only images and tables can be explained. Input shape: {schema.shape}.")
    is_image = len(schema.shape) == 3
    if not is_image and (layer is not None or map != MAP_TYPES[0]):
        raise RisanError("`layer` and `map` apply to image models; this model takes a table.")
    return is_image


def explain(
    model: Any,
    x: Source,
    layer: str | None = None,
    background: Source | None = None,
    *,
    map: str = "grad-cam",
    words: bool = False,
) -> Any:
    """Explain the decisions of a run or a model on `x`.

    Args:
        model: A `Run`, a run directory, or a fitted model of this package.
        x: Inputs, as `predict` takes them.
        layer: For images, the layer to explain. By default, the last convolutional one.
        background: For tables, reference rows in the form of `x`. By default the run's stored
            training rows or, for a model, a sample of `x`.
        map: For images, "grad-cam" or the sharper "guided".
        words: For a table with a text column, attribute to words instead of columns.

    Returns:
        For images, a dict of maps from 0 to 1, of shape (images, height, width), keyed by class
        name and "abstain". For tables, a DataFrame with an attribution per row and column; with
        `words`, one with the columns `row`, `column`, `word` and `attribution`. A positive
        attribution moved the row towards abstention.

    Raises:
        RisanError: If the model is not fitted, or takes neither images nor tables.

    Example:
        >>> kr.explain("runs/cases", "new.csv").idxmax(axis=1)
    """
    run = load(model) if isinstance(model, str | os.PathLike) else None
    pipeline: SelectivePipeline | None = getattr(run or model, "pipeline", None)
    if pipeline is None or pipeline.schema is None:
        raise RisanError(
            "`model` must be a run, or a fitted model of this package that takes one array or a "
            f"table. Received: {type(model).__name__}. Fit it, or wrap it with `kr.calibrate`."
        )
    schema = pipeline.schema
    is_image = _validate_options(schema, layer, map)

    def encode_rows(source: Source) -> Array:
        return np.concatenate([batch.x for batch in iterate_input_batches(source, schema)])

    rows = encode_rows(x)
    if words:
        return tabulate_words(pipeline, rows)
    if is_image:
        from keras_risan.gradcam.decision_maps import compute_decision_maps

        return compute_decision_maps(pipeline, rows, layer, map)
    if run and background is None:
        reference = run.examples.background
    else:
        reference = rows if background is None else encode_rows(background)
        reference = reference[
            np.random.default_rng(0).permutation(len(reference))[:BACKGROUND_ROW_COUNT]
        ]
    attributions = compute_column_attributions(pipeline, rows, reference)
    return attributions.set_axis(x.index) if isinstance(x, pd.DataFrame) else attributions


def _select_stored_examples(run: Run) -> InputBatch:
    """Return the run's stored abstentions or, if it has none, its least confident test rows."""
    examples = run.examples
    decisions = run.pipeline.decide(examples.x)
    indices = np.flatnonzero(decisions.abstain)
    logger.info(
        f"Explaining the run's own {'abstained' if len(indices) else 'least confident'} test cases."
    )
    indices = (indices if len(indices) else np.argsort(decisions.score))[:_STORED_EXAMPLE_COUNT]
    return InputBatch(examples.x[indices], examples.ids[indices].tolist())


def _write_images(
    run: Run,
    inputs: Sequence[Path],
    directory: Path,
    layer: str | None,
    map: str,
    other: Run | None,
) -> list[Path]:
    from keras_risan.explanation import image_files

    images: Iterable[image_files.NamedImage]
    if inputs:
        streams = [image_files.iterate_named_images(source, run.schema) for source in inputs]
        images = chain.from_iterable(streams)
    else:
        batch = _select_stored_examples(run)
        names = [f"test-{Path(name).stem}" for name in batch.ids or ()]
        images = [image_files.NamedImage(*item) for item in zip(names, batch.x, strict=True)]
    pipelines = [("", run.pipeline)]
    if other:
        pipelines = [(f"{r.config['settings']['method']}: ", r.pipeline) for r in (run, other)]
    return image_files.write_image_explanations(pipelines, images, directory, layer, map)


def _tabulate_batches(run: Run, batches: Iterable[InputBatch]) -> Iterator[pd.DataFrame]:
    row_count = 0
    for batch in batches:
        table = tabulate_explanations(run.pipeline, batch.x, run.examples.background)
        yield build_output_frame(dict(table.items()), batch, run.schema, row_count)
        row_count += len(batch.x)


def _write_tables(run: Run, inputs: Sequence[Path], directory: Path) -> list[Path]:
    streams = [(source.stem, iterate_input_batches(source, run.schema)) for source in inputs]
    paths = []
    for name, batches in streams or [("test", iter([_select_stored_examples(run)]))]:
        paths.append(directory / f"{find_unused_stem(directory, f'{name}-explained')}.csv")
        write_csv(_tabulate_batches(run, batches), paths[-1])
    return paths


def _require_safe_directory(run: Run, directory: Path) -> None:
    layout.require_outside_runs(directory)
    if directory.exists() and not directory.is_dir():
        raise RisanError(f"`out` must be a directory. Received the file {directory}.")
    dataset = Path(run.config["dataset"] or os.devnull).resolve()
    is_in_run = directory.resolve().is_relative_to(run.directory.resolve())
    if dataset.is_dir() and directory.resolve().is_relative_to(dataset) and not is_in_run:
        raise RisanError(
            f"`out` must be outside the training data {dataset}, where the figures would be read "
            f"as labeled images. Received: {directory}."
        )


def write_explanations(
    run: Run,
    inputs: Sequence[PathLike] = (),
    out: PathLike | None = None,
    layer: str | None = None,
    compare: Run | None = None,
    map: str = "grad-cam",
    say: MessageCallback | None = None,
) -> list[Path]:
    """Write a figure and maps per image, or a CSV per table, and return their paths.

    Args:
        run: The run to explain.
        inputs: Files or directories. By default, the run's stored test examples.
        out: The output directory. By default, `explanations` in the run directory.
        layer: See `explain`.
        compare: A second image run, whose maps are drawn below.
        map: See `explain`.
        say: Receives progress messages.
    """
    directory = Path(out).expanduser() if out else run.directory / "explanations"
    sources = [Path(source).expanduser() for source in inputs]
    _require_safe_directory(run, directory)
    is_image = _validate_options(run.schema, layer, map)
    if compare and not (is_image and len(compare.schema.shape) == 3):
        raise RisanError("`compare` requires two image runs; one of these takes a table.")
    with forward_logs(say):
        if is_image:
            return _write_images(run, sources, directory, layer, map, compare)
        return _write_tables(run, sources, directory)


def find_default_run(say: MessageCallback | None = None) -> Run:
    """Return the latest image run under `runs/`, or else train a small one."""
    finished = layout.DEFAULT_PARENT_DIRECTORY.glob(f"*/{layout.METRICS_FILE}")
    with forward_logs(say):
        for path in sorted(finished, key=lambda path: path.stat().st_mtime, reverse=True):
            with contextlib.suppress(RisanError, OSError):  # Skip a damaged run.
                if len((run := Run(path.parent)).schema.shape) == 3:
                    logger.info(f"Using the latest image run, {path.parent}.")
                    return run
        from keras_risan.workflows.train import train

        logger.info(
            "There is no image run under runs/, so a small one is trained on the embedded digits."
        )
        return train("digits", epochs=8)
