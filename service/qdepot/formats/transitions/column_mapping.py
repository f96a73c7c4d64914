"""Maps column roles (state, action, reward, ...) to the columns of a file's header."""

import re
from collections.abc import Mapping, Sequence

from qdepot import limits
from qdepot.data.column_names import normalize_column_name
from qdepot.errors import InvalidRows, TooLarge, format_suggestion, format_value
from qdepot.schemas.column_roles import (
    DEFAULT_NAME_ROLES,
    MULTI_COLUMN_ROLES,
    OTHER_COLUMNS,
    split_column_names,
)
from qdepot.schemas.datasets import DatasetSchema

_ALTERNATIVE_ROLES = {"reward": "cost", "cost": "reward", "terminated": "done", "done": "terminated"}
_DEFAULT_KEYS = {role: normalize_column_name(role) for role in DEFAULT_NAME_ROLES}
_MAX_REPORTED_COLUMNS = 500
_OPEN_ROLES = ("state", "covariates", "ignore")
"""The roles that may take OTHER_COLUMNS."""
_NEXT_STATE_TEMPLATES = ("next {}", "{} next")
_PANDAS_INDEX = re.compile(r"(unnamed:\d+|indexlevel\d+)?")


def is_pandas_index(name: str) -> bool:
    return bool(_PANDAS_INDEX.fullmatch(normalize_column_name(name)))


def count_known_columns(header: Sequence[str], *mappings: Mapping[str, str]) -> int:
    """Count the cells of `header` that name a role, or a column in one of `mappings`."""
    mapped = (
        name for mapping in mappings for names in mapping.values() for name in split_column_names(names)
    )
    known = set(map(normalize_column_name, (*DEFAULT_NAME_ROLES, *mapped))) - {""}
    return len(known.intersection(map(normalize_column_name, header)))


def find_header_line(
    lines: list[list[str]], mappings: Sequence[Mapping[str, str]] = ()
) -> tuple[tuple[float, ...], int]:
    """Choose the line with the most known column names, and then the most non-empty cells."""
    best: tuple[tuple[float, ...], int] = ((0, 0), 0)
    for index, cells in enumerate(lines):
        known_count = count_known_columns(cells, *mappings)
        if (score := (known_count, sum(bool(cell.strip()) for cell in cells))) > best[0]:
            best = (score, index)
        if known_count >= 4:
            break
    return best


class ColumnMapping:
    """`indices` has the header indices of each role's columns.

    A column in the `requested` mapping is required. For any other role, the dataset's `stored` mapping is
    tried, and then the role's name. `schema` is that of the preceding rows, which fixes OTHER_COLUMNS.
    """

    def __init__(
        self,
        header: Sequence[str],
        requested: Mapping[str, str],
        stored: Mapping[str, str],
        schema: DatasetSchema | None,
    ) -> None:
        if len(header) > limits.UPLOAD_COLUMNS:
            raise TooLarge(f"The rows have more than {limits.UPLOAD_COLUMNS:,} columns. Remove some.")
        self.header = header
        self._indices_by_name: dict[str, list[int]] = {}
        for index, name in enumerate(header):
            self._indices_by_name.setdefault(normalize_column_name(name), []).append(index)
        self.indices: dict[str, list[int]] = {}
        self.feature_names: dict[str, list[str]] = {}
        """For the state and the action, if mapped, the names of their columns as spelled in the mapping."""
        self._open_role: str | None = None
        for role, names in requested.items():
            self._map_role(role, names, schema, required=names != stored.get(role))
        for role, names in stored.items():
            if self._is_unmapped(role):
                self._map_role(role, names, schema, required=False)
        self._map_default_names()
        # An empty mapping, such as ?probability=, ignores the column that has the role's name.
        disabled = [
            role for role, indices in self.indices.items() if not indices and role in DEFAULT_NAME_ROLES
        ]
        self._disabled_names = set(map(normalize_column_name, disabled)) - {self._open_role}
        self._map_other_columns()
        self.indices = {role: indices for role, indices in self.indices.items() if indices}
        self.read_indices = {i for role, indices in self.indices.items() if role != "ignore" for i in indices}
        self._check_roles()

    @property
    def used_indices(self) -> set[int]:
        return {index for indices in self.indices.values() for index in indices}

    def find_unmapped_columns(self) -> dict[int, str]:
        """Return the columns to check for confounding, by index. A model has none."""
        return {} if "probability" in self.indices else self._find_other_columns()

    def list_ignored_columns(self, unused_roles: Sequence[str]) -> list[str]:
        """Return the names of the columns with no role, or only with `ignore` or one of `unused_roles`."""
        roles = self.indices.keys() - {"ignore", *unused_roles}
        used_indices = {index for role in roles for index in self.indices[role]}
        names = [name.strip()[:200] for index, name in enumerate(self.header) if index not in used_indices]
        return [name for name in names if not is_pandas_index(name)][: limits.IGNORED_COLUMNS_LISTED]

    def make_missing_column_error(self, role: str, extra_hint: str = "") -> InvalidRows:
        names = [name.strip()[: limits.LABEL_CHARACTERS] for name in self.header]
        return InvalidRows(
            f"There is no {role} column. {self._describe_header()} Map one with ?{role}=NAME"
            f"{extra_hint}.{format_suggestion(role, self._list_unused_columns())}",
            column=role,
            columns=names[:_MAX_REPORTED_COLUMNS],
            mapped={key: [names[index] for index in indices] for key, indices in self.indices.items()},
        )

    def _list_unused_columns(self) -> list[str]:
        used_indices = self.used_indices
        return [name for index, name in enumerate(self.header) if index not in used_indices]

    def _has_column(self, name: str) -> bool:
        return normalize_column_name(name) in self._indices_by_name

    def _is_unmapped(self, role: str) -> bool:
        return role not in self.indices and not self.indices.get(_ALTERNATIVE_ROLES.get(role, ""))

    def _map_role(self, role: str, text: str, schema: DatasetSchema | None, *, required: bool) -> None:
        is_list = role in MULTI_COLUMN_ROLES and not self._has_column(text)
        names = [name.strip() for name in (split_column_names(text) if is_list else [text]) if name.strip()]
        is_open = is_list and role in _OPEN_ROLES and OTHER_COLUMNS in names
        if is_open and schema and role != "ignore":
            known_names = schema.state_names if role == "state" else schema.covariates
            names, is_open = [name or role for name in known_names], False
        elif is_open:
            if self._open_role:
                raise InvalidRows(f"?{self._open_role}= and ?{role}= both have {OTHER_COLUMNS}. Keep one.")
            names, self._open_role = [name for name in names if name != OTHER_COLUMNS], role
        if role in ("covariates", "ignore") and not required:
            names = list(filter(self._has_column, names))
        if missing := [name for name in names if not self._has_column(name)]:
            if not required:
                return
            raise InvalidRows(
                f"?{role}= names the column {format_value(missing[0])}, which is not in the header. "
                f"{self._describe_header()}{format_suggestion(missing[0], self.header)}"
            )
        if role == "ignore":
            self.indices[role] = [
                i for name in names for i in self._indices_by_name[normalize_column_name(name)]
            ]
            return
        self.indices[role] = [self._find_column(name, prefer_exact=True) for name in names]
        if len(set(self.indices[role])) < len(names):
            raise InvalidRows(f"?{role}= names a column twice. Name each once.")
        if role in ("state", "action") and [*map(normalize_column_name, names)] != [role]:
            self.feature_names[role] = names

    def _map_default_names(self) -> None:
        used_indices, ignored_indices = self.used_indices, self.indices.get("ignore", [])
        present_roles = [role for role, key in _DEFAULT_KEYS.items() if key in self._indices_by_name]
        for role in list(filter(self._is_unmapped, present_roles)):
            if self._indices_by_name[_DEFAULT_KEYS[role]][0] in ignored_indices:
                continue
            # A step column may be a state feature and still order the rows.
            if (index := self._find_column(role)) not in used_indices or role == "step":
                self.indices[role] = [index]

    def _map_other_columns(self) -> None:
        """Map the next state's columns by the state's names, and the remaining columns to the open role."""
        if self._open_role == "state":
            spellings = (template.format(name) for name in self.header for template in _NEXT_STATE_TEMPLATES)
            next_names = set(map(normalize_column_name, spellings))
            others = self._find_other_columns(keep_duplicates=True).values()
            names = [name.strip() for name in others if normalize_column_name(name) not in next_names]
            self.indices["state"] += [self._find_column(name, prefer_exact=True) for name in names]
            names = [self.header[index].strip() for index in self.indices["state"]]
            self.feature_names["state"] = [] if [*map(normalize_column_name, names)] == ["state"] else names
        if self.feature_names.get("state") and "next_state" not in self.indices:
            for template in _NEXT_STATE_TEMPLATES:
                names = [template.format(name) for name in self.feature_names["state"]]
                if all(map(self._has_column, names)):
                    self.indices["next_state"] = list(map(self._find_column, names))
        if self._open_role and self._open_role != "state":
            self.indices[self._open_role] += self._find_other_columns()

    def _find_other_columns(self, *, keep_duplicates: bool = False) -> dict[int, str]:
        """Return the columns that have no role, except an index column, by index."""
        used_indices = self.used_indices
        return {
            index: self.header[index]
            for key, indices in self._indices_by_name.items()
            for index in indices
            if index not in used_indices
            and (len(indices) == 1 or keep_duplicates)
            and not (key in self._disabled_names or is_pandas_index(key))
        }

    def _find_column(self, name: str, *, prefer_exact: bool = False) -> int:
        indices = self._indices_by_name[normalize_column_name(name)]
        exact = [index for index in indices if prefer_exact and self.header[index].strip() == name]
        if len(exact or indices) > 1:
            duplicates = " and ".join(format_value(self.header[index]) for index in indices[:2])
            raise InvalidRows(f"The columns {duplicates} have the same name. Rename or remove one.")
        return (exact or indices)[0]

    def _check_roles(self) -> None:
        if conflicts := self.read_indices.intersection(self.indices.get("ignore", ())):
            name = format_value(self.header[min(conflicts)])
            raise InvalidRows(f"?ignore= names the column {name}, which also has a role. Remove it from one.")
        outcome_roles = ("action", "reward", "cost")
        outcomes = {index for role in outcome_roles for index in self.indices.get(role, ())}
        if conflicts := outcomes.intersection(self.indices.get("covariates", ())):
            name = format_value(self.header[min(conflicts)])
            raise InvalidRows(
                f"?covariates= names the column {name}, which is not known before the decision."
            )
        if len(self.indices.get("covariates", ())) > limits.COVARIATES:
            raise InvalidRows(f"?covariates= names more than {limits.COVARIATES} columns. Name fewer.")
        for alternatives in (["state"], ["action"], ["reward", "cost"]):
            if not self.indices.keys() & alternatives:
                raise self.make_missing_column_error(alternatives[0])
        count, next_count = (len(self.indices.get(role, [])) for role in ("state", "next_state"))
        if count != next_count and min(count, next_count) > 1:
            raise InvalidRows(f"state has {count} columns and next_state {next_count}. They must be equal.")

    def _describe_header(self) -> str:
        names = ", ".join(format_value(name, 40) for name in self.header[:20]) or "none"
        return f"The columns are {names}{' and more' if len(self.header) > 20 else ''}."
