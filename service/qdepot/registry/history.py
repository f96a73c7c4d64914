"""The history of a policy's aliases. Each entry's event is derived from the alias before and after it."""

import re
from typing import Any

from qdepot.schemas.base import Page, PageQuery
from qdepot.schemas.policies import AliasChange, AliasEvent
from qdepot.storage import aliases
from qdepot.storage.database import Transaction

MANUAL_REASON = "Changed by hand."
# Release 0.1.0 stored an event's name in the reason, and often the wrong one.
_MANUAL_REASONS = re.compile(r"(Changed|Promoted|Rolled back|Canary started|Deleted) by hand\.")


def list_history(tx: Transaction, policy: str, query: PageQuery) -> Page[AliasChange]:
    page = aliases.list_alias_changes(tx, policy, query)
    return Page(items=list(map(_make_alias_change, page.items)), next=page.next)


def _make_alias_change(row: dict[str, Any]) -> AliasChange:
    event = _classify_change(row)
    if _MANUAL_REASONS.fullmatch(row["reason"]):
        row["reason"] = f"{event.replace('_', ' ').capitalize()} by hand."
    return AliasChange(event=event, **row)


def _classify_change(row: dict[str, Any]) -> AliasEvent:
    version, previous_version = row["version"], row["previous_version"]
    canary, previous_canary = row["canary"] or {}, row["previous_canary"] or {}
    if version is None:
        return "deleted"
    if version != previous_version:
        is_older = version < (previous_version or 0) and version != previous_canary.get("version")
        return "rolled_back" if is_older else "promoted"
    if canary.get("version") != previous_canary.get("version"):
        return "canary_started" if canary else "canary_ended"
    return "updated" if canary.get("share") == previous_canary.get("share") else "canary_share_changed"
