"""One function per command. Each takes the parsed options, and may return an exit code."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_risan as kr
from keras_risan.cli.options import rewrite_parameters
from keras_risan.utils.errors import RisanError
from keras_risan.utils.escaping import escape_control_characters

EXIT_CODES = {"holds": 0, "broken": 3, "unknown": 4}


def print_message(text: str) -> None:
    print(escape_control_characters(rewrite_parameters(text)), flush=True)


def print_to_stderr(text: str) -> None:
    print(escape_control_characters(rewrite_parameters(text)), file=sys.stderr, flush=True)


def _print_run(run: "kr.Run") -> None:
    print_message("\n" + "\n".join(run.summary()))
    if run.is_dry_run:
        print_message("\nDry run: nothing was written.")
        return
    print_message(f"\nRun: {run.directory}\nReport: {run.directory / 'report.html'}")
    if run.serving_directory:
        print_message(f"For TF Serving: {run.serving_directory}")
    else:
        print_message("To serve it, run `risan export` where TensorFlow is installed.")


def run_train(resume: Path | None = None, **options: Any) -> None:
    if resume is None and isinstance(options.get("coverage"), list):
        from keras_risan.experiments.coverage_table import train_coverages

        train_coverages(options.pop("coverage"), **options)
    elif resume is None:
        _print_run(kr.train(**options))
    elif options.keys() <= {"dataset"}:
        _print_run(kr.resume(resume, **options))
    else:
        names = ", ".join(f"`{name}`" for name in options if name != "dataset")
        raise RisanError(f"`resume` keeps the run's own settings. Remove {names}.")


def run_predict(run: Path, data: str, out: Path | None = None, **options: Any) -> None:
    from keras_risan.utils.csv_output import write_csv

    loaded = kr.load(run)
    loaded.require_safe_output(out, data)
    write_csv(loaded.predict_chunks(data, **options), out)


def run_evaluate(run: Path, data: str, **options: Any) -> int:
    as_json, loaded = options.pop("json", False), kr.load(run)
    metrics = loaded.evaluate(data, **options)
    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        print_message("\n".join(loaded.summary(metrics)))
    return EXIT_CODES[metrics["guarantee"]["verdict"]] if "guarantee" in metrics else 0


def run_calibrate(run: Path, **options: Any) -> None:
    _print_run(kr.calibrate(run, **options))


def run_rollback(run: Path, version: int) -> None:
    _print_run(kr.rollback(run, version))


def run_compare(**options: Any) -> None:
    kr.compare(**options)


def run_audit(run: Path, out: Path | None = None, dataset: str | None = None) -> None:
    from keras_risan.utils.csv_output import write_csv

    loaded, out = kr.load(run), out or run / "audit.csv"
    loaded.require_safe_output(out, dataset)
    table = kr.audit(loaded, dataset)
    write_csv([table], out)
    print_message(table.head(10).to_string(index=False, float_format="%.3f"))
    print_message(f"\nAll {len(table):,} training rows, most doubtful first: {out}")


def run_explain(
    run: Path | None = None,
    inputs: Sequence[Path] = (),
    compare: Path | None = None,
    **options: Any,
) -> None:
    from keras_risan.workflows.explain import find_default_run, write_explanations

    if run and not (run / "config.json").exists():
        raise RisanError(f"{run} is not a run directory. Usage: risan explain RUN IMAGE ...")
    loaded = kr.load(run) if run else find_default_run()
    other = kr.load(compare) if compare else None
    for path in write_explanations(loaded, inputs, compare=other, **options):
        print_message(str(path))


def run_export(run: Path, base: Path) -> None:
    print_message(str(kr.load(run).export(base)))


def run_reproduce(**options: Any) -> None:
    from keras_risan.experiments.reproduce import reproduce

    reproduce(**options)
