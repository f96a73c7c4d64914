"""The client class and its action queries."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import orjson

from qdepot.client import serialization
from qdepot.client.datasets import DatasetsMixin
from qdepot.client.jobs import JobsMixin
from qdepot.client.online import OnlineMixin
from qdepot.client.payloads import make_json_payload
from qdepot.client.policies import PoliciesMixin
from qdepot.schemas.actions import Decision, Decisions

if TYPE_CHECKING:
    from qdepot.client.local import LocalPolicy


class Client(JobsMixin, DatasetsMixin, PoliciesMixin, OnlineMixin):
    """A client of one qdepot service. Reuse it: it pools connections, and is thread-safe and fork-safe.

    Every failure is raised as one of the classes in `qdepot.errors`.
    """

    def action(
        self,
        policy: str,
        state: object,
        *,
        version: int | str | None = None,
        allowed: Iterable[object] | None = None,
        explain: bool = False,
        epsilon: float | None = None,
        key: str | int | None = None,
        steps_left: int | None = None,
    ) -> Decision:
        """Return the greedy action for `state`: a number, a label, or a tuple, array or dict of features.

        `version` is a number or an alias, `allowed` restricts the actions, `explain` adds all Q-values,
        `epsilon` is the probability of a random action, and `key` makes canary routing sticky.
        With a horizon, `steps_left` counts the remaining decisions, this one included.
        """
        query = _build_action_query(version, allowed, explain, epsilon, key) | {"steps_left": steps_left}
        path = serialization.format_path("/policy/{}/action", policy)
        return self._get_model(Decision, path, state=serialization.encode_state(state), **query)

    def actions(
        self,
        policy: str,
        states: Iterable[object],
        *,
        version: int | str | None = None,
        allowed: Iterable[object] | None = None,
        explain: bool = False,
        epsilon: float | None = None,
        key: str | int | None = None,
        steps_left: int | Iterable[int | None] | None = None,
        allowed_by_state: Iterable[Iterable[object] | None] | None = None,
    ) -> Decisions:
        """Like `action`, for many states and one version. States that fail are listed in `errors`."""
        query = _build_action_query(version, allowed, explain, epsilon, key)
        by_state = {
            "steps_left": serialization.to_steps_left(steps_left),
            "allowed": serialization.to_allowed_lists(allowed_by_state),
        }
        by_state = {name: value for name, value in by_state.items() if value is not None}
        body = make_json_payload({"states": serialization.to_state_list(states)} | by_state)
        path = serialization.format_path("/policy/{}/actions", policy)
        response = self._send_request("POST", path, query, body, idempotent=True)
        try:
            return serialization.parse_decisions(orjson.loads(response.data))
        except (ValueError, TypeError, KeyError):
            return self._parse_response(Decisions, response)  # Full validation raises the error.

    def download(self, policy: str, version: int | str | None = None) -> "LocalPolicy":
        """Download one version for in-process queries. It does not follow later promotions."""
        from qdepot.client.local import LocalPolicy

        version_number, serialized_table = self._fetch_table(policy, version, "npz")
        return LocalPolicy(policy, version_number, serialized_table)


def _build_action_query(
    version: object, allowed: object, explain: bool, epsilon: float | None, key: object
) -> dict[str, object]:
    return {
        "version": version,
        "allowed": serialization.encode_allowed_actions(allowed),
        "explain": "true" if explain else None,
        "epsilon": epsilon,
        "key": key,
    }
