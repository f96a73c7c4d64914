"""Collects the invalid rows of a file, so that one response lists the first several."""

from qdepot import limits
from qdepot.errors import InvalidRows


class RowErrors:
    """Keeps the first error of each row, since any later one may be its consequence."""

    def __init__(self) -> None:
        self._errors_by_row: dict[int, InvalidRows] = {}

    def __len__(self) -> int:
        return len(self._errors_by_row)

    def add_error(self, error: InvalidRows) -> None:
        self._errors_by_row.setdefault(error.extensions["row"], error)

    def add_errors(self, other: "RowErrors") -> None:
        self._errors_by_row = other._errors_by_row | self._errors_by_row

    def raise_errors(self) -> None:
        """Raise InvalidRows, if any row is invalid, with the first one's location and a list in `errors`."""
        errors = [self._errors_by_row[row] for row in sorted(self._errors_by_row)[: limits.ROW_ERRORS_LISTED]]
        if not errors:
            return
        detail = " ".join(error.detail for error in errors)
        if len(errors) == limits.ROW_ERRORS_LISTED:
            detail += f" Only the first {len(errors)} invalid rows are listed."
        items = [error.extensions | {"detail": error.detail} for error in errors]
        raise InvalidRows(detail, **errors[0].extensions, errors=items) from None
