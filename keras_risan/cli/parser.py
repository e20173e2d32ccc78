"""The command grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn

from keras_risan import __version__
from keras_risan.cli.options import OPTIONS
from keras_risan.data.options import ReadOptions
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.errors import RisanError

_GROUPS = {
    "data": [option.name for option in fields(ReadOptions)],
    "operating point (one of the first five)": [option.name for option in fields(OperatingPoint)],
}
_READ, _POINT = _GROUPS.values()
_LABELS = ["target", "group", "encoding", "na_labels", "data_dir"]
_TRAINING = [
    "recipe",
    "backbone",
    "fine_tune",
    "effort",
    "epochs",
    "augment",
    "devices",
    "overrides",
]
_FIT = ["dataset", *_READ, "flip_labels", *_POINT, *_TRAINING]
_RUN = {"run": {"type": Path, "metavar": "RUN", "help": "a run directory"}}


@dataclass(frozen=True)
class Command:
    """A subcommand: its positional arguments, its options, and help that is specific to it."""

    help: str
    arguments: Mapping[str, Mapping[str, Any]]
    options: Sequence[str]
    descriptions: Mapping[str, str] = field(default_factory=dict)


COMMANDS = {
    "train": Command(
        "train, calibrate, test, report and export",
        {},
        ["method", "seed", "resume", "tensorboard", *_FIT],
        {"out": "the new run directory (default: under runs/)"},
    ),
    "predict": Command(
        "answer or abstain on each row of new data",
        _RUN | {"data": {"metavar": "DATA", "help": "a table, an image, a directory or an .npz"}},
        ["top_k", "probabilities", "spot_check", "encoding"],
        {"out": "the CSV file (default: standard output)"},
    ),
    "evaluate": Command(
        "measure a run on new labeled data; with a guarantee, exit 3 if the data refutes it and 4 "
        "if the data is inconclusive",
        _RUN | {"data": {"metavar": "DATA", "help": "labeled rows"}},
        ["json", "decisions", "by", *_LABELS],
        {"out": "also write an HTML report to this file"},
    ),
    "calibrate": Command(
        "change a run's operating point, or add abstention to a classifier or its scores",
        {
            "run": {
                "type": Path,
                "metavar": "RUN|MODEL.keras|SCORES.csv",
                "help": "a run directory, a Keras classifier, or a table of scores and labels",
            },
            "data": {"nargs": "?", "metavar": "DATA", "help": "labeled rows unseen in training"},
        },
        [
            "classes",
            "score_columns",
            "score_type",
            "decisions",
            "dry_run",
            "split_by",
            "columns",
            "seed",
            *_LABELS,
            *_POINT,
        ],
        {"out": "the new run directory, for MODEL.keras or SCORES.csv"},
    ),
    "rollback": Command(
        "publish an earlier operating point as the next serving version",
        _RUN | {"version": {"type": int, "metavar": "VERSION", "help": "a number under serving/"}},
        [],
    ),
    "compare": Command(
        "compare methods on the same splits, network and budget",
        {},
        ["methods", "seeds", "scheduler", *_FIT],
        {"out": "the output directory (default: under figures/)"},
    ),
    "audit": Command(
        "rank the training labels that are probably wrong",
        _RUN,
        [],
        {
            "dataset": "the run's data, if it has moved",
            "out": "the CSV file (default: audit.csv in the run directory)",
        },
    ),
    "explain": Command(
        "show why inputs were answered or abstained on",
        {
            "run": {**_RUN["run"], "nargs": "?", "help": "default: the latest image run"},
            "inputs": {
                "nargs": "*",
                "type": Path,
                "metavar": "INPUT",
                "help": "images, directories or tables (default: the run's abstained test cases)",
            },
        },
        ["compare", "layer", "map"],
        {"out": "the output directory (default: explanations/ in the run directory)"},
    ),
    "export": Command(
        "write the next version for TF Serving",
        _RUN | {"base": {"type": Path, "metavar": "BASE", "help": "the server's model directory"}},
        [],
    ),
    "reproduce": Command(
        "reproduce a figure of the papers",
        {
            "figure": {
                "metavar": "FIGURE",
                "help": "fig3, fig4, fig5, fig6, fig7, fig8, selectivenet-curves, "
                "selectivenet-concrete or selectivenet-embedding",
            }
        },
        ["datasets", "epochs", "data_dir", "scheduler"],
        {
            "recipe": "default: paper",
            "methods": "a subset of the methods of fig4, fig5 or fig6",
            "out": "the output directory (default: figures/)",
        },
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RisanError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="risan",
        description="Selective classification: classifiers that abstain when a mistake would cost "
        "more than asking a person.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=command.help, description=command.help, allow_abbrev=False
        )
        for argument, keywords in command.arguments.items():
            subparser.add_argument(argument, **keywords)
        groups: dict[str, Any] = {}
        for title, members in _GROUPS.items():
            groups |= dict.fromkeys(members, subparser.add_argument_group(title))
        for option in (*command.descriptions, *command.options, "modules"):
            description = command.descriptions.get(option)
            OPTIONS[option].add_to(groups.get(option, subparser), option, description)
    return parser
