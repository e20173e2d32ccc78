"""Every command-line option, declared once under the name of its Python parameter."""

import argparse
import ast
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def _parse_json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parse_names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _parse_coverage(text: str) -> float | list[float]:
    return _parse_numbers(text) if "," in text else float(text)


def _parse_costs(text: str) -> dict[str, float]:
    return {name.strip(): float(cost) for name, cost in (p.split("=") for p in text.split(","))}


class _StorePair(argparse.Action):
    """Collects repeated NAME=VALUE options into a dict; `const` parses each value."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        name, separator, value = values.rpartition("=")
        if not separator:
            parser.error(f"argument {option}: expected {self.metavar}, received {values!r}")
        pairs = getattr(namespace, self.dest) or {}
        setattr(namespace, self.dest, pairs | {name: self.const(value)})


@dataclass(frozen=True)
class Option:
    """A flag. Without `metavar` it takes no value; a `metavar` such as `a|b` lists its choices."""

    metavar: str | None
    help: str
    parse: Callable[[str], Any] = str
    flag: str | None = None  # Where it differs from the parameter's name.
    action: Any = None

    def get_flag(self, name: str) -> str:
        return self.flag or "--" + name.replace("_", "-")

    def add_to(self, parser: Any, name: str, description: str | None = None) -> None:
        def parse_value(text: str) -> Any:
            try:
                return self.parse(text)
            except ValueError:
                message = f"expected {self.metavar}, received {text!r}"
                raise argparse.ArgumentTypeError(message) from None

        keywords: dict[str, Any] = {"metavar": self.metavar, "action": self.action}
        if self.metavar is None:
            keywords = {"action": "store_true"}
        elif self.action is _StorePair:
            keywords["const"] = self.parse
        elif re.fullmatch(r"[a-z|-]+", self.metavar):
            keywords["choices"] = self.metavar.split("|")
        else:
            keywords["type"] = parse_value
        parser.add_argument(
            self.get_flag(name), dest=name, help=description or self.help, **keywords
        )


OPTIONS = {
    "d": Option(
        "COST",
        "the cost of abstaining, where an error costs 1 (default: 0.1); several costs, separated "
        "by commas, share one training",
        _parse_numbers,
    ),
    "coverage": Option(
        "SHARE",
        "the fraction of cases to answer; with several, train makes one run for each and "
        "tabulates them beside the baselines",
        _parse_coverage,
    ),
    "max_error": Option("RATE", "guarantee this error rate among answered cases", float),
    "max_miss": Option("RATE", "guarantee this rate of wrongly answered --positive cases", float),
    "costs": Option(
        "miss=500,false-alarm=20,review=5", "unequal costs, in your own units", _parse_costs
    ),
    "positive": Option("CLASS", "the class that must not be missed, or that a single score is for"),
    "delta": Option("P", "the probability that a guarantee fails (default: 0.05)", float),
    "per": Option("class|COLUMN", "make --max-error hold for each answered class or subgroup"),
    "label_noise": Option("RATE", "the fraction of the given labels that is wrong", float),
    "rule": Option("calibrated|raw", "raw deploys the method's own rule, such as |f| > rho"),
    "dataset": Option(
        "NAME|PATH",
        "a table, a directory of images, an .npz file, or one of breast-cancer (default), digits, "
        "cifar, mnist, cats-vs-dogs, cbis-ddsm, ionosphere, ilpd, phishing, sine, cifar10, svhn, "
        "concrete",
    ),
    "target": Option("COLUMN", "the label column (default: the last, or the run's)"),
    "group": Option("COLUMN", "keep rows with one value in one split; none disables detection"),
    "encoding": Option("NAME", "the text encoding of a table, such as shift_jis"),
    "na_labels": Option(
        "missing|class", "the meaning of labels such as NA (default: missing if rare)"
    ),
    "score_type": Option("probabilities|logits", "what SCORES.csv holds (default: inferred)"),
    "data_dir": Option("DIR", "the directory of the built-in data sets' files"),
    "test": Option("PATH", "a separate test file or directory"),
    "split_by": Option("DATE_COLUMN", "test on the latest rows; none disables detection"),
    "columns": Option(
        "NAME=KIND",
        "read a column as number, category, text, date, date-dmy, date-mdy, id or ignore; repeatable",
        flag="--column",
        action=_StorePair,
    ),
    "task": Option("classification|regression", "the kind of target (default: inferred)"),
    "image_size": Option("PIXELS", "the side that image files are resized to", int),
    "flip_labels": Option("SHARE", "corrupt this fraction of the training labels", float),
    "method": Option(
        "METHOD",
        "risan (default), risan-na, risan-const, risan-separate, selectivenet, selectivenet-na, dac, "
        "sat, gambler, softmax, softmax-entropy, softmax-margin, mc-dropout, dh-svm, sdr-svm, or "
        "MODULE:NAME",
    ),
    "recipe": Option("paper|fast", "default: paper for the papers' data sets, otherwise fast"),
    "backbone": Option(
        "NAME", "vgg16, small-cnn, resnet18, resnet50, dinov2-small, minilm, or a keras-hub preset"
    ),
    "fine_tune": Option(None, "also train the weights of a pretrained image backbone"),
    "effort": Option(
        "X",
        "for images from scratch, spend X times the training time: 0.05 to 16 (default: 1)",
        float,
    ),
    "epochs": Option("N", "the number of epochs, instead of the recipe's", int),
    "augment": Option("default|none", "none disables image augmentation"),
    "devices": Option("N", "split each batch between N devices", int),
    "overrides": Option(
        "NAME=VALUE",
        "override a recipe field or a model argument, such as learning_rate=0.01; repeatable",
        _parse_json_or_text,
        flag="--set",
        action=_StorePair,
    ),
    "seed": Option("N", "the random seed (default: 0)", int),
    "tensorboard": Option(None, "log each epoch to tensorboard/ in the run directory"),
    "resume": Option("RUN", "continue an interrupted run", Path),
    "out": Option("PATH", "the output path", Path),
    "modules": Option(
        "MODULE",
        "import a module or .py file that defines your own method or layers; repeatable",
        flag="--import",
        action="append",
    ),
    "top_k": Option("K", "add the K most probable classes and their probabilities", int),
    "probabilities": Option(None, "add the probability of every class"),
    "spot_check": Option("SHARE", "mark this random fraction of answered rows for labeling", float),
    "decisions": Option(
        "FILE.csv", "the earlier output of predict that DATA's labels belong to", Path
    ),
    "by": Option("COLUMN", "report coverage and error for each value of this column"),
    "json": Option(None, "print every metric as JSON"),
    "dry_run": Option(None, "show the effect and write nothing"),
    "classes": Option(
        "A,B", "a classifier's labels in output order (default: sorted)", _parse_names
    ),
    "score_columns": Option(
        "A,B", "the score columns of SCORES.csv (default: inferred)", _parse_names
    ),
    "methods": Option("M,M", "the methods (default: risan,selectivenet,softmax)", _parse_names),
    "seeds": Option("N", "the number of seeds (default: 3)", int),
    "scheduler": Option("ADDRESS", "run the fits on this Dask cluster"),
    "datasets": Option("D,D", "the data sets, instead of the figure's", _parse_names),
    "compare": Option("RUN", "also draw this run's maps", Path),
    "layer": Option("NAME", "the layer whose activations are mapped"),
    "map": Option("grad-cam|guided", "the kind of heat map (default: grad-cam)"),
}


def _format_flag(match: re.Match[str]) -> str:
    name, source = match.groups()
    if name not in OPTIONS:
        return match[0]
    flag = OPTIONS[name].get_flag(name)
    if source is None:
        return flag
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError):
        return f"{flag} {source}"
    if isinstance(value, dict):
        return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return flag if value is True else f"{flag} {shlex.quote(text)}"


def rewrite_parameters(message: str) -> str:
    """Replace each backticked Python parameter in `message` with its flag."""
    return re.sub(r"`([a-z_]+)(?:=([^`]+))?`", _format_flag, message)
