"""SQL for retraining triggers."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, case, delete, exists, insert, select, update

from qdepot.storage.database import Transaction
from qdepot.storage.datasets import DatasetSnapshot
from qdepot.storage.jobs import IS_UNFINISHED
from qdepot.storage.schema import datasets, jobs, retrainings

_trained_rows = case((datasets.c.generation == retrainings.c.generation, retrainings.c.rows), else_=0)
_SELECT_WITH_NEW_ROWS = (
    select(retrainings)
    .join(datasets, datasets.c.name == retrainings.c.dataset)
    .where(datasets.c.rows - _trained_rows >= retrainings.c.after)
    .where(~exists().where(jobs.c.policy == retrainings.c.policy, IS_UNFINISHED))
)
_SELECT_DUE = _SELECT_WITH_NEW_ROWS.where(
    datasets.c.rows - _trained_rows >= retrainings.c.growth * _trained_rows
)


def list_due_triggers(tx: Transaction) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return triggers whose dataset has enough new rows and whose policy has no unfinished job."""
    return tx.execute(_SELECT_DUE).all()


def list_triggers_with_new_rows(tx: Transaction, policy: str) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the policy's trigger if it would be due without its `growth`."""
    return tx.execute(_SELECT_WITH_NEW_ROWS.where(retrainings.c.policy == policy)).all()


def list_pending_requests(tx: Transaction, policy: str) -> list[dict[str, Any]]:
    """Return the training requests of the policy's trigger and of its unfinished jobs."""
    trigger_requests = tx.execute(select(retrainings.c.request).filter_by(policy=policy)).scalars().all()
    job_requests = tx.execute(select(jobs.c.request).filter_by(policy=policy).where(IS_UNFINISHED)).scalars()
    return [*trigger_requests, *job_requests]


def list_dataset_policies(tx: Transaction, dataset: str) -> Sequence[str]:
    return tx.execute(select(retrainings.c.policy).filter_by(dataset=dataset)).scalars().all()


def write_trigger(tx: Transaction, request: dict[str, Any], trained: DatasetSnapshot | None) -> None:
    """Replace the policy's trigger with one that counts new rows from the end of `trained`."""
    delete_trigger(tx, request["policy"])
    columns = {"policy": request["policy"], "dataset": request["dataset"], "request": request}
    schedule = {"after": request["retrain_after"], "growth": request.get("retrain_growth", 0)}
    position = {"generation": trained.generation if trained else "", "rows": trained.rows if trained else 0}
    tx.execute(insert(retrainings), columns | schedule | position)


def update_trigger_row(tx: Transaction, policy: str, **columns: object) -> None:
    tx.execute(update(retrainings).filter_by(policy=policy).values(**columns))


def skip_existing_rows(tx: Transaction, policy: str, snapshot: DatasetSnapshot) -> None:
    """If the policy retrains on the snapshot's dataset, count none of the snapshot's rows as new."""
    statement = update(retrainings).filter_by(policy=policy, dataset=snapshot.dataset)
    tx.execute(statement.values(generation=snapshot.generation, rows=snapshot.rows))


def delete_trigger(tx: Transaction, policy: str) -> None:
    tx.execute(delete(retrainings).filter_by(policy=policy))
