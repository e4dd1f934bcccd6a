"""What every part of a model file has in common."""

import msgspec

from overparam._typing import Array


class FilePart(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    """A JSON object whose keys are the fields, which can therefore never be renamed.

    A later release may add a field with a default, or a kind of part. An earlier one refuses such
    a file, since ignoring the addition could change the predictions.
    """


def require_shape(name: str, values: Array, *shape: int) -> None:
    """Raise ValueError unless an array has this shape."""
    if values.shape != shape:
        found, needed = (" x ".join(map(str, each)) or "1" for each in (values.shape, shape))
        raise ValueError(f"`{name}` has {found} numbers in place of {needed}")
