"""The client's methods for policies, versions and aliases."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Unpack, overload

from qdepot.client.base import BaseClient
from qdepot.client.payloads import FileSource, make_json_payload, open_payload
from qdepot.client.serialization import format_column_options, format_path
from qdepot.client.table_payloads import infer_state_columns, serialize_table
from qdepot.errors import NotFound
from qdepot.schemas.base import Page
from qdepot.schemas.policies import LIVE, AliasChange, Imported, Policy, Version
from qdepot.schemas.rules import Rules
from qdepot.schemas.table_options import TableOptions

ExportFormat = Literal["json", "csv", "npz"]


class PoliciesMixin(BaseClient):
    def policy(self, policy: str) -> Policy:
        return self._get_model(Policy, format_path("/policy/{}", policy))

    def policies(self) -> Iterator[Policy]:
        return self._iter_items(Page[Policy], "/policies")

    def version(self, policy: str, version: int) -> Version:
        return self._get_model(Version, format_path("/policy/{}/versions/{}", policy, version))

    def versions(self, policy: str) -> Iterator[Version]:
        """Iterate over the versions, newest first."""
        return self._iter_items(Page[Version], format_path("/policy/{}/versions", policy))

    def history(self, policy: str) -> Iterator[AliasChange]:
        """Iterate over the alias changes, newest first."""
        return self._iter_items(Page[AliasChange], format_path("/policy/{}/history", policy))

    def promote(
        self,
        policy: str,
        version: int | None = None,
        *,
        alias: str = LIVE,
        expected_version: int | None = None,
        force: bool = False,
    ) -> Policy:
        """Point `alias` at `version`, by default the newest. This ends any canary.

        Raise Conflict if `alias` does not name `expected_version`, or if `version` would break the live
        version's callers and `force` is false. The same holds for `canary` and `rollback`.
        """
        if version is None:
            version = max(self.policy(policy).versions, default=1)
        return self._set_alias(policy, alias, version=version, expected_version=expected_version, force=force)

    def canary(
        self,
        policy: str,
        version: int,
        share: float,
        *,
        auto: bool = False,
        alias: str = LIVE,
        expected_version: int | None = None,
        force: bool = False,
    ) -> Policy:
        """Route the fraction `share` of the queries to `version`, and the rest to the current version.

        With `auto`, the online loop's results promote it or end it.
        """
        if (current := self.policy(policy).aliases.get(alias)) is None:
            raise NotFound(f"{policy!r} has no alias {alias!r}. Promote a version first.")
        canary = {"version": version, "share": share} | ({"auto": True} if auto else {})
        # The precondition keeps this request from undoing a promotion that follows the read above.
        main = current.version if expected_version is None else expected_version
        return self._set_alias(policy, alias, version=main, canary=canary, expected_version=main, force=force)

    def rollback(
        self, policy: str, *, alias: str = LIVE, expected_version: int | None = None, force: bool = False
    ) -> Policy:
        """End the canary if there is one, or else restore the last older version that `alias` pointed at."""
        query = {"alias": alias, "expected_version": expected_version, "force": force}
        response = self._send_request("POST", format_path("/policy/{}/rollback", policy), query)
        return self._parse_response(Policy, response)

    def export(
        self, policy: str, version: int | str | None = None, *, format: ExportFormat = "json"
    ) -> bytes:
        """Return the version's Q-table as file content that `import_table` accepts."""
        return self._fetch_table(policy, version, format)[1]

    @overload
    def rules(
        self, policy: str, version: int | str | None = None, *, format: Literal["json"] = "json"
    ) -> Rules: ...

    @overload
    def rules(
        self, policy: str, version: int | str | None = None, *, format: Literal["text", "sql"]
    ) -> str: ...

    def rules(self, policy: str, version: int | str | None = None, *, format: str = "json") -> Rules | str:
        """Return a tree version's rules: as a model, as a table of text, or as one SQL CASE expression."""
        response = self._send_request(
            "GET", format_path("/policy/{}/rules", policy), {"version": version, "format": format}
        )
        return self._parse_response(Rules, response) if format == "json" else response.data.decode()

    def import_table(
        self, policy: str, table: FileSource | Mapping[str, Any] | Any, **options: Unpack[TableOptions]
    ) -> Imported:
        """Add a version from a file, an array, a DataFrame or Series, a list of rows, or a dict by state.

        The keywords say how to read its columns, as in `state=["x", "y"]`.
        """
        query = format_column_options({"state": infer_state_columns(table, options), **options})
        with open_payload(serialize_table(table)) as payload:
            response = self._send_request("POST", format_path("/policy/{}/versions", policy), query, payload)
        return self._parse_response(Imported, response)

    def delete_policy(self, policy: str) -> None:
        self._send_request("DELETE", format_path("/policy/{}", policy))

    def delete_version(self, policy: str, version: int) -> None:
        self._send_request("DELETE", format_path("/policy/{}/versions/{}", policy, version))

    def delete_alias(self, policy: str, alias: str) -> None:
        self._send_request("DELETE", format_path("/policy/{}/aliases/{}", policy, alias))

    def delete_retraining(self, policy: str) -> None:
        """End the policy's retraining. Its versions and its dataset stay."""
        self._send_request("DELETE", format_path("/policy/{}/retraining", policy), idempotent=True)

    def _set_alias(self, policy: str, alias: str, **target: object) -> Policy:
        path = format_path("/policy/{}/aliases/{}", policy, alias)
        return self._parse_response(Policy, self._send_request("PUT", path, None, make_json_payload(target)))

    def _fetch_table(self, policy: str, version: int | str | None, format: ExportFormat) -> tuple[int, bytes]:
        path = format_path("/policy/{}/table", policy)
        response = self._send_request("GET", path, {"version": version, "format": format})
        if not (version_header := response.headers.get("Qdepot-Version", "")).isdecimal():
            raise self._transport.make_unexpected_response_error("returned no Qdepot-Version header")
        return int(version_header), response.data
