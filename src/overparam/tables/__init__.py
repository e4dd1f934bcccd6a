"""Users' files, read as they were saved."""

from overparam.tables._columns import NamedColumns, read_columns
from overparam.tables._description import Description
from overparam.tables._format import FileFormat
from overparam.tables._table import Table, read_table

__all__ = [
    "Description",
    "FileFormat",
    "NamedColumns",
    "Table",
    "read_columns",
    "read_table",
]
