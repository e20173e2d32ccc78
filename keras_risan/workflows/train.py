"""`risan train`: from data to a run directory, and resuming an interrupted run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from keras_risan.data import sources
from keras_risan.reporting.summary import describe_goal
from keras_risan.runs import directory as run_directory
from keras_risan.runs.format import read_config
from keras_risan.training.fitting import fit_plan
from keras_risan.training.methods import get_method_name
from keras_risan.training.plan import TrainingPlan, load_training_data
from keras_risan.training.recipes import describe_recipe
from keras_risan.training.settings import Settings
from keras_risan.training.tensorboard import fit_with_tensorboard
from keras_risan.utils.errors import RisanError, format_names
from keras_risan.utils.progress import forward_logs
from keras_risan.utils.types import Json, MessageCallback, PathLike
from keras_risan.workflows import stored_plan
from keras_risan.workflows.run import Run, load
from keras_risan.workflows.write_results import write_new_run

logger = logging.getLogger(__name__)


def _create_plan(source: sources.Source, settings: Settings) -> TrainingPlan:
    builtin_name = source if sources.is_builtin(source) else None
    return TrainingPlan.create(load_training_data(source, settings), settings, builtin_name)


def _log_plan(plan: TrainingPlan, name: str) -> None:
    data, split, settings = plan.data, plan.split, plan.settings
    classes = data.classes
    target = (
        f"{len(classes)} classes: {format_names(classes, 12)}" if classes else "a continuous target"
    )
    unit = "images of " + "x".join(map(str, data.x.shape[1:])) if data.x.ndim == 4 else "rows"
    certification = f", {len(split.certification):,} to certify" * bool(len(split.certification))
    for line in (
        f"{name}: {len(data):,} {unit}, {target}.",
        *data.notes,
        *data.warnings,
        f"{len(split.development):,} to train and calibrate{certification}, "
        f"{len(split.test):,} to test.",
        f"Method {get_method_name(settings.method)} for {describe_goal(settings.point)}; "
        + describe_recipe(plan.recipe, data),
    ):
        logger.info("%s", line)


def _execute_plan(directory: Path, config: Json, plan: TrainingPlan) -> Run:
    checkpoint = directory / stored_plan.CHECKPOINT_FILE
    try:
        fit = fit_with_tensorboard if plan.settings.tensorboard else fit_plan
        result = fit(plan, checkpoint)
        return write_new_run(directory, config, plan.data, plan.split, **vars(result))
    except KeyboardInterrupt:
        command = run_directory.format_resume_command(directory)
        raise KeyboardInterrupt(
            f"Continue with: {command}{stored_plan.format_import_flag(config)}"
        ) from None
    except RisanError:
        if not (checkpoint.exists() or (directory / run_directory.MODEL_FILE).exists()):
            # Nothing was trained, so the directory can be used again.
            for name in (
                run_directory.CONFIG_FILE,
                stored_plan.SPLIT_FILE,
                stored_plan.BACKBONE_FILE,
            ):
                (directory / name).unlink(missing_ok=True)
        raise
    finally:
        if run_directory.is_finished(directory):
            checkpoint.unlink(missing_ok=True)


def train(
    dataset: sources.Source = "breast-cancer",
    *,
    out: PathLike | None = None,
    d: float | Sequence[float] | None = None,
    coverage: float | None = None,
    max_error: float | None = None,
    max_miss: float | None = None,
    costs: Mapping[str, Any] | None = None,
    delta: float = 0.05,
    positive: Any = None,
    per: str | None = None,
    label_noise: float = 0.0,
    rule: Literal["calibrated", "raw"] = "calibrated",
    target: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    columns: Mapping[str, str] | None = None,
    group: str | None = None,
    split_by: str | None = None,
    test: PathLike | None = None,
    image_size: int | None = None,
    data_dir: PathLike | None = None,
    encoding: str | None = None,
    na_labels: Literal["missing", "class"] | None = None,
    method: Any = None,
    recipe: Literal["paper", "fast"] | None = None,
    backbone: Any = None,
    fine_tune: bool = False,
    effort: float = 1.0,
    epochs: int | None = None,
    seed: int = 0,
    augment: Literal["default", "none"] = "default",
    flip_labels: float = 0.0,
    devices: int = 1,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Any] = (),
    tensorboard: bool = False,
    say: MessageCallback | None = None,
) -> Run:
    """Train, calibrate, test, report and export.

    Give at most one of `d`, `coverage`, `max_error`, `max_miss` and `costs`; the default is `d=0.1`.

    Args:
        dataset: A built-in data set's name, a table file, a directory of images, an `.npz` file, a
            DataFrame, `(x, y)`, a `tf.data.Dataset` or a `PyDataset`.
        out: The run directory, which must not exist. By default a new one under `runs/`.
        d: The cost of abstaining, where an error costs 1. Several costs share one training.
        coverage: The fraction of cases to answer.
        max_error: A guaranteed upper bound on the error rate among answered cases.
        max_miss: A guaranteed upper bound on the fraction of `positive` cases answered wrongly.
        costs: `{"miss": ..., "false-alarm": ..., "review": ...}` or `{"matrix": ..., "review": ...}`.
        delta: The probability that a guarantee fails.
        positive: The class that must not be missed.
        per: "class" or a column; `max_error` then holds for each class or subgroup at once.
        label_noise: The fraction of the given labels that is wrong at random.
        rule: "raw" deploys the method's own rule instead of the calibrated one.
        target: The label column. By default the last.
        task: The kind of target. By default it is inferred.
        columns: Column kinds that override inference, by column name.
        group: A column whose groups stay in one split. "none" disables detection.
        split_by: A date column; the latest rows are the test set. "none" disables detection.
        test: A separate test file or directory.
        image_size: The side that image files are resized to.
        data_dir: The directory of the built-in data sets' files.
        encoding: The text encoding of a table file.
        na_labels: Whether labels such as `NA` are missing or a class.
        method: A method's name, "module:name", a model class, or a function of a `Task`.
        recipe: By default "paper" for the papers' data sets, and otherwise "fast".
        backbone: The name of a built-in or pretrained backbone, or a Keras model, which is copied.
        fine_tune: Also train the weights of a pretrained image backbone.
        effort: For images from scratch, a multiplier of the training time, from 0.05 to 16. It
            scales the network's width and the number of epochs.
        epochs: The number of epochs, instead of the recipe's.
        seed: The random seed.
        augment: "none" disables image augmentation.
        flip_labels: Corrupt this fraction of the training labels, for experiments.
        devices: Split each batch between this many devices.
        overrides: Values for fields of `Recipe`, or for arguments of the method's model.
        callbacks: Keras callbacks. On a table they select the network over the stacked ensemble.
        tensorboard: Log each epoch to `tensorboard/` in the run directory.
        say: Receives each progress message; pass `print` to see them.

    Returns:
        The finished run.

    Raises:
        RisanError: If the data or an argument is invalid.
        GuaranteeError: If the test rows refute the guarantee. The run is kept, but not exported.

    Example:
        >>> run = kr.train("cases.csv", target="outcome", d=0.2, out="runs/cases")
        >>> run.predict("new.csv")
    """
    options = {k: v for k, v in locals().items() if k not in ("dataset", "out", "say")}
    settings = Settings.from_options(options)
    run_directory.require_new_directory(out)
    with forward_logs(say):
        plan, source = _create_plan(dataset, settings), sources.describe_source(dataset)
        with run_directory.create_run_directory(out, Path(source["name"]).stem) as directory:
            config = stored_plan.write_plan(directory, source, plan)
            _log_plan(plan, source["name"])
            return _execute_plan(directory, config, plan)


def _restart_plan(
    directory: Path, config: Json, dataset: sources.Source
) -> tuple[Json, TrainingPlan]:
    """Plan a format-1 run again. Its checkpoint fits other inputs, so it is set aside."""
    source = config["dataset"] if dataset is None else dataset
    plan = _create_plan(source, Settings.from_json(config["settings"]))
    if (checkpoint := directory / stored_plan.CHECKPOINT_FILE).exists():
        checkpoint.replace(checkpoint.with_stem("checkpoint-format-1"))
    logger.warning(
        "Warning: %s is not read or split as it was when this run began, so training restarts.",
        config["name"],
    )
    return stored_plan.write_plan(directory, sources.describe_source(source), plan), plan


def resume(
    run: PathLike,
    dataset: sources.Source = None,
    say: MessageCallback | None = None,
    *,
    callbacks: Sequence[Any] = (),
) -> Run:
    """Continue from the last checkpoint, to the result of an uninterrupted run.

    Args:
        run: The run directory.
        dataset: The training data, if it has moved or was in memory.
        say: Receives each progress message.
        callbacks: Keras callbacks, which a run does not store.

    Returns:
        The finished run.

    Raises:
        RisanError: If the data has changed, or the run's custom method has not been imported.

    Example:
        >>> run = kr.resume("runs/cases")
    """
    directory = Path(run)
    config = read_config(directory)
    with forward_logs(say), run_directory.lock_run_directory(directory):
        if run_directory.is_finished(directory):
            logger.info("%s is already finished.", directory)
            return load(directory)
        if (plan := stored_plan.restore_plan(directory, config, dataset)) is None:
            config, plan = _restart_plan(directory, config, dataset)
        if not (directory / stored_plan.CHECKPOINT_FILE).exists():
            logger.info("There is no checkpoint; starting from epoch 1.")
        plan = replace(plan, settings=replace(plan.settings, callbacks=callbacks))
        return _execute_plan(directory, config, plan)
