"""The client's methods for the online loop."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from qdepot.client.base import BaseClient, Model
from qdepot.client.payloads import make_json_payload
from qdepot.client.serialization import format_path, to_builtin, to_state_list, to_steps_left
from qdepot.errors import NotFound
from qdepot.schemas.online import DecisionRecord, OnlineDecision, OnlineDecisions, OnlineLoop, RewardReceipt
from qdepot.schemas.results import Results

Identifier = str | int


class OnlineMixin(BaseClient):
    def start_online(
        self,
        policy: str,
        *,
        default_reward: float | None,
        features: Sequence[str] | None = None,
        actions: Iterable[object] | None = None,
        reward_timeout: float | None = None,
        retention: float | None = None,
        dataset: str | None = None,
        retrain_after: int | None = None,
        train: Mapping[str, object] | None = None,
        exploration: Literal["thompson", "none"] | Mapping[str, float] | None = None,
        holdout: float | None = None,
        baseline_action: object = None,
    ) -> OnlineLoop:
        """Start the policy's online loop, or replace its configuration. A new policy needs no data."""
        body = {name: value for name, value in locals().items() if name not in ("self", "policy")}
        return self._send_json(OnlineLoop, "PUT", format_path("/policy/{}/online", policy), body)

    def online(self, policy: str) -> OnlineLoop:
        return self._get_model(OnlineLoop, format_path("/policy/{}/online", policy))

    def stop_online(self, policy: str) -> None:
        """Stop decisions and retraining, and keep the data."""
        self._send_request("DELETE", format_path("/policy/{}/online", policy))

    def decision(
        self,
        policy: str,
        state: object,
        *,
        allowed: Iterable[object] | None = None,
        key: Identifier | None = None,
        episode: Identifier | None = None,
        baseline_action: object = None,
        decision_id: Identifier | None = None,
        steps_left: int | None = None,
    ) -> OnlineDecision:
        """Draw an action and record the decision. The id is generated here, so that a retry is safe."""
        body = {name: value for name, value in locals().items() if name not in ("self", "policy")}
        body["decision_id"] = uuid.uuid4().hex if decision_id is None else decision_id
        return self._send_json(OnlineDecision, "POST", format_path("/policy/{}/decision", policy), body)

    def decisions(
        self,
        policy: str,
        states: Iterable[object],
        *,
        allowed: Iterable[Iterable[object] | None] | None = None,
        keys: Iterable[Identifier | None] | None = None,
        episodes: Iterable[Identifier | None] | None = None,
        baseline_actions: Iterable[object] | None = None,
        decision_ids: Iterable[Identifier | None] | None = None,
        steps_left: int | Iterable[int | None] | None = None,
    ) -> OnlineDecisions:
        """Like `decision`, with one item of each option for each state. Failures are listed in `errors`."""
        state_list, prefix = to_state_list(states), uuid.uuid4().hex
        if decision_ids is None:
            decision_ids = [f"{prefix}-{index}" for index in range(len(state_list))]
        body = {
            "states": state_list,
            "allowed": to_builtin(allowed),
            "keys": keys,
            "episodes": episodes,
            "baseline_actions": to_builtin(baseline_actions),
            "decision_ids": decision_ids,
            "steps_left": to_steps_left(steps_left),
        }
        return self._send_json(OnlineDecisions, "POST", format_path("/policy/{}/decisions", policy), body)

    def reward(
        self, policy: str, decision_id: Identifier, reward: float, *, terminated: bool | None = None
    ) -> RewardReceipt:
        """Record or replace a decision's reward. Raise NotFound if there is no such decision."""
        body = {"decision_id": decision_id, "reward": reward, "terminated": terminated}
        receipt = self._send_json(RewardReceipt, "POST", format_path("/policy/{}/rewards", policy), body)
        if receipt.errors:
            raise NotFound(receipt.errors[0].detail)
        return receipt

    def rewards(self, policy: str, rewards: Iterable[Mapping[str, Any]]) -> RewardReceipt:
        """Each item has `decision_id`, `reward` and optionally `terminated`. See `errors` for failures."""
        return self._send_json(
            RewardReceipt, "POST", format_path("/policy/{}/rewards", policy), list(rewards)
        )

    def decision_record(self, policy: str, decision_id: Identifier) -> DecisionRecord:
        path = format_path("/policy/{}/decisions/", policy) + quote(str(decision_id), safe="")
        return self._get_model(DecisionRecord, path)

    def results(self, policy: str, *, since: datetime | float | str | None = None) -> Results:
        """Return each arm's measured reward, the verdicts and the alerts. A naive `since` is local time."""
        since = since.timestamp() if isinstance(since, datetime) else since
        return self._get_model(Results, format_path("/policy/{}/results", policy), since=since)

    def _send_json(self, model: type[Model], method: str, path: str, body: object) -> Model:
        response = self._send_request(method, path, None, make_json_payload(body), idempotent=True)
        return self._parse_response(model, response)
