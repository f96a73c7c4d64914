import time

import pytest
from sqlalchemy import func, select, update

from qdepot.errors import Damaged
from qdepot.formats.uploads import parse_inline_transitions
from qdepot.registry.deletion import delete_policy
from qdepot.storage import blobs, datasets, jobs, schema, versions
from tests.support.api import make_bandit_model
from tests.support.storage import open_migrated_database, store_version


@pytest.fixture
def database(database_url):
    return open_migrated_database(database_url)


def count_rows(database, table):
    with database.read() as tx:
        return tx.execute(select(func.count()).select_from(table)).scalar()


def collect_garbage(database, monkeypatch):
    """Collect with the clock advanced by 60 s, which exceeds the deletion delay."""
    datasets.delete_unused_generations(database)
    with monkeypatch.context() as patch:
        advanced_time = time.time() + 60
        patch.setattr(time, "time", lambda: advanced_time)
        while blobs.delete_expired_blobs(database):
            pass


def test_multi_chunk_version_is_collected_only_after_deletion(database, monkeypatch):
    ref = store_version(database, "large", 600_000)
    collect_garbage(database, monkeypatch)
    assert count_rows(database, schema.blob_chunks) > 2
    assert versions.load_table(database, ref).q.sum() == 1_200_000

    with database.write() as tx:
        delete_policy(tx, "large")
    collect_garbage(database, monkeypatch)
    assert count_rows(database, schema.blob_chunks) == count_rows(database, schema.unreferenced_blobs) == 0


def test_unpublished_blob_is_collected_after_its_block_exits(database, monkeypatch):
    with pytest.raises(ZeroDivisionError), blobs.stage_blob(database, [b"a", b"b", b"c"]):
        collect_garbage(database, monkeypatch)
        assert count_rows(database, schema.blob_chunks) == 3
        raise ZeroDivisionError
    collect_garbage(database, monkeypatch)
    assert count_rows(database, schema.blob_chunks) == 0


def test_rows_of_a_deleted_dataset_are_collected_only_after_their_job_ends(database, monkeypatch):
    with (
        parse_inline_transitions(make_bandit_model(a=1)) as upload,
        blobs.stage_blob(database, upload.chunks) as blob,
        database.write() as tx,
    ):
        staged = datasets.StagedUpload(blob, upload.schema, upload.row_count)
        snapshot = datasets.replace_dataset(tx, "model", staged)
        job_id = jobs.submit_job(tx, {"dataset": "model"}, snapshot)
        datasets.delete_dataset(tx, "model")
    collect_garbage(database, monkeypatch)
    assert list(datasets.read_chunks(database, snapshot)) == list(upload.chunks)

    with database.write() as tx:
        tx.execute(update(schema.blob_chunks).values(data=b"corrupted"))
    with pytest.raises(Damaged):
        list(datasets.read_chunks(database, snapshot))

    with database.write() as tx:
        jobs.cancel_job(tx, job_id)
    collect_garbage(database, monkeypatch)
    assert count_rows(database, schema.blob_chunks) == count_rows(database, schema.uploads) == 0
