"""The HTML reports. Each is one file, with no script and no external resource."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from keras_risan.reporting import summary
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.selection.policy import Decisions
from keras_risan.utils.escaping import escape_control_characters
from keras_risan.utils.types import Array, Json

_MAX_CONFUSED_PAIRS = 10


def _escape_value(value: Any) -> Any:
    """Make control characters and lone surrogates in user text visible."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.startswith("data:image/"):
        return value
    return escape_control_characters(value).encode(errors="backslashreplace").decode()


def _format_message(text: str) -> Markup:
    """Return `text` escaped, with the spans in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(_escape_value(text)))))


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_risan.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_value,
    )
    environment.filters |= {
        "percent": summary.format_percent,
        "number": summary.format_number,
        "risk": summary.format_risk,
        "integer": "{:,}".format,
        "message": _format_message,
    }
    return environment


def _find_confused_pairs(metrics: Json, classes: Sequence[Any] | None) -> list[Json]:
    """Return the most frequent errors by true and answered class, for more than two classes."""
    if classes is None or len(classes) <= 2:
        return []
    counts = np.array(metrics["confusion"])[:, :-1]
    np.fill_diagonal(counts, 0)
    largest = np.argsort(-counts, axis=None, kind="stable")[:_MAX_CONFUSED_PAIRS]
    return [
        {"truth": classes[row], "answer": classes[column], "count": int(counts[row, column])}
        for row, column in zip(*np.unravel_index(largest, counts.shape), strict=True)
        if counts[row, column]
    ]


def _render_page(
    template_name: str, config: Json, metrics: Json, results: Json, **context: Any
) -> str:
    """Render a page about `results`: the run's test metrics, or those of an evaluation."""
    point, classes = OperatingPoint.from_json(metrics["policy"]["point"]), config["classes"]
    sources = (config, metrics, results)
    warnings = [warning for source in sources for warning in source.get("warnings") or ()]
    return (
        _create_environment()
        .get_template(template_name)
        .render(
            config=config,
            metrics=metrics,
            results=results,
            point=point,
            is_regression=classes is None,
            goal=summary.describe_goal(point),
            sentences=summary.format_summary(
                results, metrics["policy"], metrics["break_even_cost"]
            ),
            warnings=list(dict.fromkeys(warnings)),
            confused_pairs=_find_confused_pairs(results, classes),
            **context,
        )
    )


def render_report(
    config: Json, metrics: Json, decisions: Decisions, y: Array, cases: Json | None
) -> str:
    """Return `report.html`.

    Args:
        config: The run's `config.json`.
        metrics: The run's `metrics.json`.
        decisions: The decisions on the test rows.
        y: Their labels.
        cases: The result of `describe_examples`, or None to omit the examples.
    """
    from keras_risan.reporting import charts  # Matplotlib is slow to import.

    classes = config["classes"]
    return _render_page(
        "run.html",
        config,
        metrics,
        metrics["test"],
        charts=charts.render_test_charts(metrics, classes, decisions, y),
        training_charts=charts.render_training_charts(metrics["history"], classes is None),
        cases=cases,
    )


def render_evaluation_report(
    config: Json, metrics: Json, evaluation: Json, source_name: str = "new data"
) -> str:
    """Return a page that compares results on new data with the run's test results.

    Args:
        config: The run's `config.json`.
        metrics: The run's `metrics.json`.
        evaluation: The result of `Run.evaluate`.
        source_name: The name of the new data.
    """
    return _render_page("evaluation.html", config, metrics, evaluation, source_name=source_name)
