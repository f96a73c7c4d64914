"""Starts, reconfigures and stops a loop. Its configuration is checked against the policy and the dataset."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from qdepot import limits
from qdepot.errors import Conflict, Invalid, format_value
from qdepot.online.spaces import LoopSpaces, parse_action_label
from qdepot.policy.qtable import QTable
from qdepot.policy.serialization import serialize_parts
from qdepot.registry import retraining
from qdepot.schemas.datasets import DatasetSchema
from qdepot.schemas.feature_names import are_names_compatible
from qdepot.schemas.online import OnlineConfig, OnlineLoop
from qdepot.schemas.policies import Version
from qdepot.schemas.training import TrainRequest
from qdepot.schemas.validation import format_validation_errors
from qdepot.spaces.features import BinnedFeature
from qdepot.storage import aliases, datasets, decisions, loops, versions
from qdepot.storage.database import Database, Transaction
from qdepot.storage.loops import Loop

DEFAULT_SCHEDULE = {"retrain_after": 50, "retrain_growth": 0.1}
"""The rows read by all jobs together are then at most 11 times the dataset's."""
DEFAULT_KEEP_VERSIONS = 50
_RESERVED_FIELDS = ("policy", "dataset", "retrain_after", "env", "env_args", "transitions")
_INHERITED_FIELDS = ("gamma", "half_life", "max_leaves")


def start_loop(
    database: Database, policy: str, config: OnlineConfig, load_table: Callable[[versions.VersionRef], QTable]
) -> OnlineLoop:
    with database.read() as tx:
        live = aliases.find_live_version(tx, policy)
        version = versions.get_version(tx, policy, live.ref.version) if live else None
    table = load_table(live.ref) if live else None
    with database.write() as tx:
        previous, dataset = loops.find_loop(tx, policy), config.dataset or policy
        snapshot = datasets.find_snapshot(tx, dataset)
        # The loop's own versions add nothing to its configuration.
        origin = None if previous and version and version.automatic else table
        action_names = dict(zip(table.action_names or (), table.action_labels, strict=False)) if table else {}
        action_names = (previous.action_names if previous else {}) | action_names
        actions = _resolve_actions(config, previous, table, origin, action_names)
        train = _inherit_train_fields(table, version, dataset, config.train)
        # The loop's own draws depend only on the state and the time. Other rows need their propensities.
        is_same_dataset = previous and previous.config.dataset == dataset
        if snapshot is None or (
            previous and is_same_dataset and previous.config.train.get("adjustment") == "regression"
        ):
            train["adjustment"] = "regression"
        resolved: dict[str, Any] = {
            "features": _resolve_features(tx, config, previous, table),
            "actions": actions,
            "dataset": dataset,
            "train": train | config.train,
        }
        loop = OnlineLoop(**dict(config) | resolved)
        request = _build_train_request(policy, loop, action_names, snapshot.layout if snapshot else None)
        spaces = LoopSpaces(loop, action_names, table)
        if config.baseline_action is not None:
            loop.baseline_action = actions[spaces.parse_action(config.baseline_action, "baseline_action")]
        loops.write_loop(tx, policy, loop, action_names)
        trained = version.trained_on if version else None
        if snapshot and trained and trained.generation == snapshot.generation:
            retraining.start_retraining(tx, request, snapshot.model_copy(update={"rows": trained.rows}))
        else:
            retraining.start_retraining(tx, request)
    return loop


def stop_loop(tx: Transaction, policy: str) -> None:
    loops.get_loop(tx, policy, running_only=True)
    loops.update_loop(tx, policy, running=False, newest_version=None)
    retraining.stop_retraining(tx, policy)


def _resolve_features(
    tx: Transaction, config: OnlineConfig, previous: Loop | None, table: QTable | None
) -> list[str | None]:
    live_names = [feature.name for feature in table.states.features] if table else None
    names = config.features or (previous and previous.config.features) or live_names
    if not names:
        raise Invalid(
            "The policy has no live version, so give `features`, the names of the state's features."
        )
    if any(name is not None and (not name.strip() or names.count(name) > 1) for name in names):
        raise Invalid(f"features must be distinct and not blank; they are {format_value(names, 200)}.")
    if live_names and not are_names_compatible(live_names, names):
        raise Invalid(
            f"features is {format_value(names, 200)}, and the live version has "
            f"{format_value(live_names, 200)}. Omit features."
        )
    if (
        previous
        and not are_names_compatible(previous.config.features, names)
        and decisions.has_decisions(tx, previous.id)
    ):
        raise Conflict(
            f"The recorded decisions have the features {format_value(previous.config.features, 200)}. "
            "For other features, use a new policy and dataset."
        )
    return list(names)


def _resolve_actions(
    config: OnlineConfig,
    previous: Loop | None,
    table: QTable | None,
    origin: QTable | None,
    action_names: dict[str, Any],
) -> list[Any]:
    """Until the policy has a live version, `config.actions` replaces the earlier list."""
    labels: list[Any] = [*previous.config.actions] if previous and (table or not config.actions) else []
    labels += filter(origin.constraints.declares, origin.action_labels) if origin else ()
    encoder = table.actions if table else None
    for raw in config.actions or ():
        is_name = isinstance(raw, str) and raw in action_names
        label = action_names[str(raw)] if is_name else parse_action_label(raw, encoder, (labels or [raw])[0])
        if table and not table.constraints.declares(label):
            raise Invalid(
                f"The live version was trained with `actions` that exclude {format_value(raw)}. "
                "Promote a version that permits it first."
            )
        labels.append(label)
    if not (labels := list({repr(label): label for label in labels}.values())):
        raise Invalid("The policy has no live version, so give `actions`, the actions to choose from.")
    if len(labels) > limits.ONLINE_ACTIONS:
        raise Invalid(f"The policy has {len(labels):,} actions; a loop's limit is {limits.ONLINE_ACTIONS:,}.")
    return labels


def _inherit_train_fields(
    table: QTable | None, version: Version | None, dataset: str, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the fields with which retraining keeps the live version's objective, bins and constraints."""
    if table is None or version is None:
        return {}
    request, parts = version.request or {}, serialize_parts(table)
    fields = {name: request.get(name) for name in _INHERITED_FIELDS}
    if request.get("dataset") == dataset:
        fields |= {name: request.get(name) for name in ("ends", "start_states", "discretizer")}
    fields |= {
        "forbid": parts.get("forbid"),
        "horizon": table.horizon,
        "fallback_action": table.fallback_action,
    }
    fields["actions"] = table.constraints.actions and list(table.constraints.actions)
    edges = [list(f.edges) if isinstance(f, BinnedFeature) else [] for f in table.states.features]
    if not overrides.keys() & {"bins", "discretizer", "max_leaves"}:
        fields["bins"] = edges if any(edges) else None
        if not table.legal.all():  # An action mask can be carried over only to the same states.
            fields["discretizer"] = "none"
    else:
        fields["max_leaves"] = fields["discretizer"] = None
    return {name: value for name, value in fields.items() if value is not None}


def _build_train_request(
    policy: str, loop: OnlineLoop, action_names: dict[str, Any], schema: DatasetSchema | None
) -> dict[str, Any]:
    if reserved := [name for name in _RESERVED_FIELDS if loop.train.get(name) is not None]:
        raise Invalid(
            f"train must not have {reserved[0]}: the loop trains its own policy on its own dataset."
        )
    schedule = {"retrain_after": loop.retrain_after} if loop.retrain_after else DEFAULT_SCHEDULE
    fields = {"policy": policy, "dataset": loop.dataset, "keep_versions": DEFAULT_KEEP_VERSIONS, **schedule}
    fields |= {name: value for name, value in loop.train.items() if value is not None}
    if schema:
        _check_dataset(loop, schema)
        if any(action not in loop.actions for action in schema.actions):
            fields.setdefault("actions", loop.actions)
    try:
        request = TrainRequest.model_validate(fields)
    except ValidationError as error:
        errors = error.errors(include_url=False)
        raise Invalid(format_validation_errors(TrainRequest, fields, errors, root="train")) from None
    dumped = request.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    loop.train = {name: dumped[name] for name in loop.train if name in dumped}
    # The rows have action labels, so the request must not use an environment's action names.
    spaces = LoopSpaces(loop, action_names, None)
    if "fallback_action" in dumped:
        dumped["fallback_action"] = spaces.parse_label(dumped["fallback_action"])
    if "actions" in dumped:
        dumped["actions"] = [spaces.parse_label(action) for action in dumped["actions"]]
    if "forbid" in dumped:
        dumped["forbid"] = [
            rule | {"action": spaces.parse_label(rule["action"])} for rule in dumped["forbid"]
        ]
    return dumped


def _check_dataset(loop: OnlineLoop, schema: DatasetSchema) -> None:
    if schema.kind != "log":
        raise Invalid(
            f"The dataset {loop.dataset!r} is a model, and decisions are a log. Name another dataset."
        )
    action_size = len(loop.actions[0]) if isinstance(loop.actions[0], list) else 1
    if not are_names_compatible(schema.state_names, loop.features) or len(schema.action_names) != action_size:
        raise Invalid(
            f"The dataset {loop.dataset!r} has the features {format_value(schema.state_names, 200)} and "
            f"{len(schema.action_names)} action columns; the loop has {format_value(loop.features, 200)} and "
            f"{action_size}. List the same features in the same order, or name another dataset."
        )
