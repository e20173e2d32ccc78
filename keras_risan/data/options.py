"""Options for reading a data set. This module imports nothing heavy."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field

from keras_risan.utils.errors import RisanError, make_parameter_error, make_unknown_choice_error

TASKS = ("classification", "regression")
NA_LABEL_MODES = ("missing", "class")
DISABLED = "none"  # The value of `group` or `split_by` that turns detection off.


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what is otherwise inferred from the data.

    Attributes:
        target: The label column; by default the last.
        task: "classification" or "regression"; by default inferred from the target.
        columns: Column kinds that override inference, by column name.
        group: A column whose groups stay on one side of every split. By default an entity id is
            detected. "none" treats all rows as independent, duplicates included.
        split_by: A date column; the latest rows are the test set. By default a date that orders
            the table is detected. "none" splits at random.
        test: A separate test file or directory.
        image_size: The side length that image files are resized to.
        data_dir: The directory of the built-in data sets' files.
        encoding: The encoding of a text file, unless it is UTF-8, UTF-16 or Windows-1252.
        na_labels: Whether labels such as `NA` and `NULL` are "missing" or a "class". By default
            they are missing when rare.
    """

    target: str | None = None
    task: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None
    split_by: str | None = None
    test: str | None = None
    image_size: int | None = None
    data_dir: str | None = None
    encoding: str | None = None
    na_labels: str | None = None

    def __post_init__(self) -> None:
        if self.task not in (None, *TASKS):
            raise make_unknown_choice_error("task", self.task, TASKS)
        if self.na_labels not in (None, *NA_LABEL_MODES):
            raise make_parameter_error("na_labels", "'missing' or 'class'", self.na_labels)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            constraint = "the name of a text encoding, such as 'cp1251' or 'shift_jis'"
            raise make_parameter_error("encoding", constraint, self.encoding) from None

    @property
    def group_column(self) -> str | None:
        return None if self.group == DISABLED else self.group

    def reject_column_options(self) -> None:
        """Raise if an option names a column, for a source that has none."""
        if self.target or self.columns or {self.group, self.split_by} - {None, DISABLED}:
            raise RisanError(
                "`target`, `group`, `split_by` and `columns` name a table's columns, and this data "
                "has none. List the images in a table, with a column of file names."
            )
