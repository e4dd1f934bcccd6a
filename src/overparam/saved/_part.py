"""What every part of a model file has in common."""

import msgspec

from overparam._typing import Array


class FilePart(
    msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A JSON object whose keys are the fields, which can therefore never be renamed.

    A later release may add a field with a default, or a kind of part. An earlier one refuses a file
    that uses the addition, since ignoring it could change the predictions. JSON does not keep the
    order of keys, so nothing may depend on it.
    """


def require_shape(name: str, values: Array, *shape: int) -> None:
    """Raise ValueError unless an array has this shape."""
    if values.shape != shape:
        found, needed = (" x ".join(map(str, each)) or "1" for each in (values.shape, shape))
        raise ValueError(f"`{name}` has {found} numbers in place of {needed}")
