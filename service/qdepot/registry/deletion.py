"""When a version may be deleted, and what is deleted with a policy or a dataset."""

from qdepot.errors import Conflict
from qdepot.registry import retraining
from qdepot.storage import datasets, jobs, loops, policies, triggers, versions
from qdepot.storage.database import Transaction


def delete_version(tx: Transaction, policy: str, version: int) -> None:
    versions.get_version_ref(tx, policy, version)
    for name, alias in policies.get_policy(tx, policy).aliases.items():
        if version in alias.versions:
            raise Conflict(f"The alias {name!r} points to version {version}. Move the alias first.")
    for request in triggers.list_pending_requests(tx, policy):
        if "retrain_after" in request and request.get("from_version") == version:
            raise Conflict(f"Retraining has from_version {version}. Train without that `from_version` first.")
    versions.delete_version_row(tx, policy, version)


def delete_policy(tx: Transaction, policy: str) -> None:
    """A policy that has only unfinished jobs has no row yet, so cancelling them deletes it."""
    if not jobs.has_unfinished_job(tx, policy) or policies.has_policy(tx, policy):
        policies.delete_policy_rows(tx, policy)
    triggers.delete_trigger(tx, policy)
    jobs.cancel_policy_jobs(tx, policy)


def delete_dataset(tx: Transaction, dataset: str) -> None:
    """Also end the retraining on it, so that a later upload with the same name replaces no live version."""
    datasets.delete_dataset(tx, dataset)
    for loop in loops.list_loops(tx):
        if loop.running and loop.config.dataset == dataset:
            raise Conflict(
                f"The online loop of {loop.policy!r} appends to this dataset. Stop it first, with "
                f"DELETE /policy/{loop.policy}/online."
            )
    retraining.stop_dataset_retraining(tx, dataset)
