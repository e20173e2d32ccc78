"""A finished run: predict with it, evaluate it, export it."""

import copy
import importlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from keras_risan.data.options import ReadOptions
from keras_risan.data.sources import Source
from keras_risan.inputs.schema import InputSchema
from keras_risan.predictors.base import Predictor
from keras_risan.predictors.pipeline import SelectivePipeline
from keras_risan.predictors.registry import load_predictor
from keras_risan.reporting.summary import format_summary
from keras_risan.runs import directory as layout
from keras_risan.runs.examples import Examples
from keras_risan.runs.format import read_config, read_metrics, read_pipeline_record
from keras_risan.runs.score_store import ScoreStore
from keras_risan.runs.transaction import SERVING_DIRECTORY
from keras_risan.selection.policy import Policy
from keras_risan.selection.scores import ScoreMetadata
from keras_risan.selection.subgroups import Subgrouping
from keras_risan.utils.errors import GuaranteeError, RisanError
from keras_risan.utils.files import require_safe_output
from keras_risan.utils.progress import forward_logs
from keras_risan.utils.types import Json, MessageCallback, PathLike
from keras_risan.workflows.estimator_scores import require_matching_estimator
from keras_risan.workflows.predict import iterate_predictions
from keras_risan.workflows.subgroup_summary import describe_subgroups

if TYPE_CHECKING:
    from keras_risan.models.base import AbstainingModel


class Run:
    """A run directory. `kr.train` and `kr.calibrate` return one, and `kr.load` opens one.

    Attributes:
        directory: Where the run is stored.
        config: The content of config.json.
        metrics: The content of metrics.json. Its policy decides, whatever is written later.
        estimator: For a run of another model's scores, that model, if it was given.
        is_dry_run: Whether `metrics` describes a version that was not written.
    """

    def __init__(
        self,
        directory: PathLike,
        predictor: Predictor | None = None,
        records: tuple[Json, Json] | None = None,
    ) -> None:
        self.directory = Path(directory).expanduser()
        self.estimator: Any = None
        self.is_dry_run = False
        self._predictor = predictor
        self._root = self.directory.absolute()  # Files load lazily, perhaps after a `chdir`.
        if records is None:
            layout.recover_if_interrupted(self.directory)
            records = read_config(self.directory), read_metrics(self.directory)
        self.config, self.metrics = records

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    def __fspath__(self) -> str:
        return str(self.directory)

    @property
    def folder(self) -> Path:
        """An alias of `directory`."""
        return self.directory

    def _clear_cache(self) -> None:
        for name in ("policy", "pipeline_record", "pipeline", "score_store", "model"):
            vars(self).pop(name, None)

    def reload(self) -> None:
        """Read the current version again."""
        config = read_config(self._root)
        if config["data_hash"] != self.config["data_hash"]:
            raise RisanError(f"{self.directory} now holds another run. Open it with `kr.load`.")
        if "model" in vars(self):  # The caller may have trained it further.
            self._predictor = None
        self._clear_cache()
        self.config, self.metrics, self.is_dry_run = config, read_metrics(self._root), False

    def with_results(self, metrics: Json, score_store: ScoreStore) -> Self:
        """Return an in-memory run that has these results instead of the stored ones."""
        run = copy.copy(self)
        run._clear_cache()
        run.metrics, run.score_store, run.is_dry_run = metrics, score_store, True
        return run

    @property
    def version(self) -> int:
        """The number of the operating point in force."""
        return int(self.metrics["versions"][-1]["version"])

    @property
    def serving_directory(self) -> Path | None:
        """The SavedModel of the operating point in force, or None if it was not exported."""
        path = self.directory / SERVING_DIRECTORY / str(self.version)
        return path if path.is_dir() and not self.is_dry_run else None

    @cached_property
    def policy(self) -> Policy:
        return Policy.from_json(self.metrics["policy"])

    @cached_property
    def pipeline_record(self) -> Json:
        return read_pipeline_record(self._root) | {"policy": self.metrics["policy"]}

    @cached_property
    def schema(self) -> InputSchema:
        return InputSchema.from_json(self.pipeline_record["schema"])

    @property
    def metadata(self) -> ScoreMetadata:
        record = self.pipeline_record["metadata"]
        return ScoreMetadata.from_json(record) if record else self.pipeline.metadata

    @property
    def subgroups(self) -> list[Subgrouping]:
        return [Subgrouping.from_json(record) for record in self.pipeline_record["subgroups"]]

    @cached_property
    def pipeline(self) -> SelectivePipeline:
        """The schema, predictor, guards and policy. Only a Keras predictor imports Keras."""
        record = self.pipeline_record
        if self._predictor is None:
            self._predictor = load_predictor(self._root / layout.MODEL_FILE, record["predictor"])
        return SelectivePipeline.from_json(record, self._predictor)

    @cached_property
    def model(self) -> "AbstainingModel":
        """The Keras model, with the policy in force."""
        if (self._root / layout.PIPELINE_FILE).exists():
            raise RisanError(
                f"{self.directory} calibrates another model's scores; it has no model."
            )
        model: Any = self.pipeline.predictor
        if self.is_dry_run or not hasattr(model, "set_policy"):
            loading = importlib.import_module("keras_risan.models.loading")
            model = loading.load_model(self._root / layout.MODEL_FILE)
        model.set_policy(self.policy)
        return model  # type: ignore[no-any-return]

    @cached_property
    def score_store(self) -> ScoreStore:
        """The held-out rows. If another command has written a newer version, the run follows it."""
        while (store := ScoreStore.load(self._root)).version not in (0, self.version):
            version = self.version
            self.reload()
            if self.version == version and ScoreStore.load(self._root).version == store.version:
                raise RisanError(
                    f"{self.directory / layout.SCORES_FILE} belongs to version {store.version}, "
                    f"and {layout.METRICS_FILE} to version {version}. Restore both from one copy."
                )
        return store

    @cached_property
    def examples(self) -> Examples:
        return Examples.load(self._root / layout.EXAMPLES_FILE)

    def summary(self, evaluation: Json | None = None) -> list[str]:
        """Return the results as sentences.

        Args:
            evaluation: What `evaluate` returned; by default the metrics of the test rows.

        Example:
            `print(*run.summary(), sep="\\n")`
        """
        metrics = self.metrics
        warnings = [*self.config["warnings"], *(evaluation or metrics).get("warnings", ())]
        if self.serving_directory:  # `export` has since supplied the version.
            warnings = [text for text in warnings if text not in metrics.get("export_warnings", ())]
        lines = format_summary(
            evaluation or metrics["test"], metrics["policy"], metrics["break_even_cost"], warnings
        )
        return lines + describe_subgroups(evaluation or {})

    def require_safe_output(self, path: PathLike | None, *inputs: object) -> None:
        """Raise `RisanError` if `path` is one of `inputs`, the training data or a run's file."""
        if path is not None:
            test_source = self.config["settings"]["read_options"].get("test")
            layout.require_outside_runs(Path(path))
            require_safe_output(Path(path), [*inputs, self.config["dataset"], test_source])

    def predict_chunks(
        self,
        data: Source,
        say: MessageCallback | None = None,
        *,
        top_k: int = 0,
        probabilities: bool = False,
        spot_check: float | None = None,
        encoding: str | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows of `predict` in chunks, with constant memory. See `predict`."""
        options = ReadOptions(encoding=encoding)
        chunks = iterate_predictions(self, data, options, top_k, probabilities, spot_check)
        while True:
            with forward_logs(say):  # Not across `yield`, where the caller's code runs.
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def predict(
        self,
        data: Source,
        say: MessageCallback | None = None,
        *,
        top_k: int = 0,
        probabilities: bool = False,
        spot_check: float | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Predict or abstain on each row.

        Args:
            data: A file, a directory of images, a DataFrame or an array.
            say: Receives the counts and warnings, such as `print`.
            top_k: Add the most probable classes and their probabilities.
            probabilities: Add the probability of every class.
            spot_check: Add `spot_check`, true for this share of the answered rows.
            encoding: The text encoding of a file, if it is not detected.

        Returns:
            One row per input row: its id, `prediction`, `abstain`, `best_guess`, `confidence`,
            `reason` and `reason_column`.

        Raises:
            RisanError: If the data lacks a column or has the wrong shape.

        Example:
            `run.predict("new.csv", top_k=2, spot_check=0.05)`
        """
        chunks = self.predict_chunks(
            data,
            say,
            top_k=top_k,
            probabilities=probabilities,
            spot_check=spot_check,
            encoding=encoding,
        )
        table = pd.concat(chunks, ignore_index=True)
        return table.set_axis(data.index) if isinstance(data, pd.DataFrame) else table

    def evaluate(
        self,
        data: Source,
        say: MessageCallback | None = None,
        *,
        decisions: PathLike | pd.DataFrame | None = None,
        by: str | None = None,
        out: PathLike | None = None,
        target: str | None = None,
        group: str | None = None,
        encoding: str | None = None,
        na_labels: str | None = None,
        data_dir: str | None = None,
    ) -> Json:
        """Measure the run on new labeled rows, leaving out those that it has used.

        Args:
            data: Labeled rows. With `decisions`, the ids and the labels are enough.
            say: Receives notes on the data, such as `print`.
            decisions: The output of `predict`. The metrics then estimate all of those decisions
                from the labels of the abstained and the spot-checked rows.
            by: A column, or "class", for whose values to report coverage and error.
            out: An HTML report to write.
            target: The label column; by default that of training.
            group: A column whose equal values mark dependent rows.
            encoding: The text encoding of a file, if it is not detected.
            na_labels: Whether labels such as `NA` are "missing" or a "class".
            data_dir: The directory of the built-in data sets' files.

        Returns:
            The keys of `metrics["test"]`, and `drift`, `warnings`, and `by` and `review` if asked.

        Raises:
            RisanError: If no row is new, or the labeled rows depend on the run's own decisions
                and `decisions` is not given.

        Example:
            `run.evaluate("labels.csv", decisions="decisions.csv", by="site")["selective_risk"]`
        """
        from keras_risan.workflows.evaluate import evaluate_run

        options = ReadOptions(
            target=target, group=group, encoding=encoding, na_labels=na_labels, data_dir=data_dir
        )
        with forward_logs(say):
            return evaluate_run(self, data, options, decisions, by, out)

    def export(self, base: PathLike) -> Path:
        """Write the next SavedModel version under `base`, for TF Serving.

        Returns:
            The directory of the new version.

        Raises:
            GuaranteeError: If the test rows refute the run's guarantee.

        Example:
            `run.export("/models/cases")`
        """
        if self.is_dry_run:
            raise RisanError("The result of `dry_run` cannot be exported. Calibrate without it.")
        if self.metrics["test"].get("guarantee", {}).get("verdict") == "broken" or (
            "refutation" in self.metrics
        ):
            raise GuaranteeError(
                f"The held-out rows of {self.directory} refute its guarantee, so it is not "
                "exported. Set another operating point with `risan calibrate`."
            )
        from keras_risan.export.saved_model import export_saved_model, get_next_version_path

        path = get_next_version_path(Path(base))
        if path.parent.resolve() == (self._root / SERVING_DIRECTORY).resolve():
            # A run's own versions are numbered by its operating points.
            path = path.with_name(str(self.version))
            if path.exists():
                return path
        export_saved_model(self.pipeline, path)
        return path


def load(run: "PathLike | Run", model: Any = None) -> Run:
    """Open a run directory. Neither Keras nor TensorFlow is imported until a network is needed.

    Args:
        run: The directory, or a `Run`.
        model: For a run of another model's scores, the object with `predict_proba`. `predict`,
            `evaluate` and `calibrate` then take that model's inputs.

    Returns:
        The run.

    Raises:
        RisanError: If the directory is not a finished run, or has a newer format.

    Example:
        `kr.load("runs/cases").predict("new.csv")`
    """
    opened = run if isinstance(run, Run) else Run(run)
    if model is not None:
        require_matching_estimator(model, opened.pipeline_record)
        opened.estimator = model
    return opened
