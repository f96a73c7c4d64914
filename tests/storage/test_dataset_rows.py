"""Reading and deleting ranges of rows, and the compaction of small appends."""

import orjson
import pytest
from sqlalchemy import func, select

from qdepot.data.codec import decode_rows
from qdepot.storage import compaction, datasets, schema
from tests.storage.test_garbage_collection import collect_garbage
from tests.support.in_process import ROW, InProcessService


@pytest.fixture
def app(database_url):
    """The dataset's rewards are 1 to 140: one upload of 100 rows, and 40 of one row with a key."""
    app = InProcessService(database_url)
    app.http.put("/datasets/d", json=[ROW | {"reward": number} for number in range(1, 101)])
    for number in range(101, 141):
        append_row(app, number)
    return app


def append_row(app, number):
    headers = {"Idempotency-Key": str(number)}
    return app.http.post("/datasets/d", json=[ROW | {"reward": number}], headers=headers).json["rows"]


def export_lines(app, **query):
    """Close the response, as a WSGI server does, which releases its export slot."""
    with app.http.get("/datasets/d/rows", query_string={"format": "jsonl", **query}) as response:
        assert response.status_code == 200, response.text
        return response.data.splitlines()


def list_rewards(app, **query):
    return [orjson.loads(line)["reward"] for line in export_lines(app, **query)]


def count_rows(app, table):
    with app.context.database.read() as tx:
        return tx.execute(select(func.count()).select_from(table)).scalar()


def test_deletion_renumbers_rows_and_keeps_keys_and_the_input_of_jobs(app, monkeypatch):
    app.submit_job()
    generation, expected = app.http.get("/datasets/d").json["generation"], list(range(1, 141))
    for start, stop in ((5, 7), (90, 100), (110, 110), (1, 1), (120, 999)):
        del expected[start - 1 : stop]
        response = app.http.delete(f"/datasets/d/rows?start={start}&stop={stop}")
        assert response.json == {"name": "d", "rows": len(expected)}
        collect_garbage(app.context.database, monkeypatch)
        assert list_rewards(app) == expected
    assert list_rewards(app, start=80, stop=95) == expected[79:95] and list_rewards(app, start=500) == []
    assert append_row(app, 101) == append_row(app, 110) == len(expected)
    for query, status in (
        (f"start=1&generation={generation}", 409),
        ("", 422),
        ("start=3&stop=2", 422),
        ("start=500", 422),
    ):
        assert app.http.delete(f"/datasets/d/rows?{query}").status_code == status

    app.run_jobs()
    assert app.list_jobs()[0]["report"]["log"]["rows"] == 140
    collect_garbage(app.context.database, monkeypatch)
    assert list_rewards(app) == expected
    assert app.http.delete("/datasets/d/rows?start=1").json["rows"] == 0
    assert "no rows" in app.http.post("/train", json={"dataset": "d"}).json["detail"]
    assert append_row(app, 200) == 1 and list_rewards(app) == [200]


def test_compaction_keeps_rows_keys_and_readers_in_progress(app, monkeypatch):
    database = app.context.database
    with database.read() as tx:
        snapshot = datasets.get_snapshot(tx, "d").model_copy(update={"rows": 120})
    monkeypatch.setattr("qdepot.storage.uploads._UPLOADS_PER_PAGE", 3)
    first_chunk = next(reader := datasets.read_chunks(database, snapshot))

    compaction.compact_datasets(database, timeout_seconds=60)
    collect_garbage(database, monkeypatch)
    assert count_rows(app, schema.uploads) == count_rows(app, schema.blob_chunks) == 1
    assert decode_rows(snapshot.layout, [first_chunk, *reader]).reward.tolist() == list(range(1, 121))
    assert append_row(app, 101) == 140 and list_rewards(app) == list(range(1, 141))

    app.http.delete("/datasets/d")
    collect_garbage(database, monkeypatch)
    assert count_rows(app, schema.upload_keys) == count_rows(app, schema.blob_chunks) == 0


def test_compaction_keeps_the_columns_of_each_append_and_the_episode_boundaries(tmp_path):
    app = InProcessService(f"sqlite:///{tmp_path}/qdepot.db")
    optional = [{}, {"terminated": True}, {"propensity": 0.5}, {"episode": "e", "step": 1}]
    for fields in optional * 5:
        app.append_rows(2, ROW | fields)
    before = export_lines(app)[1:]
    compaction.compact_datasets(app.context.database, timeout_seconds=60)
    assert count_rows(app, schema.uploads) == 1
    assert export_lines(app)[1:] == before
    assert app.http.get("/datasets/d").json["columns"]["propensity"] == ["propensity"]
