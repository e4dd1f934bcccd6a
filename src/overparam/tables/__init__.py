"""Users' files, read as they were saved."""

from overparam.tables._description import Description, abridge, count
from overparam.tables._files import read_rows
from overparam.tables._format import FileFormat
from overparam.tables._remeasured import Remeasured, read_remeasured, read_standards
from overparam.tables._schema import NewRows, Schema
from overparam.tables._signals import NamedColumns, read_columns
from overparam.tables._table import Table, read_table
from overparam.tables._times import find_jumps

__all__ = [
    "Description",
    "FileFormat",
    "NamedColumns",
    "NewRows",
    "Remeasured",
    "Schema",
    "Table",
    "abridge",
    "count",
    "find_jumps",
    "read_columns",
    "read_remeasured",
    "read_rows",
    "read_standards",
    "read_table",
]
