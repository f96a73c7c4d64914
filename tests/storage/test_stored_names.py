"""Names that are stored in the database, where the next release must find them."""

from qdepot.storage import dbos_messages
from qdepot.storage.datasets import DatasetSnapshot


def test_dbos_names_are_stable():
    """The reaper replaces a message that no worker recognizes, which could hide a rename from other tests."""
    assert (dbos_messages.APPLICATION_NAME, dbos_messages.APPLICATION_VERSION) == ("qdepot", "1")
    assert (dbos_messages.QUEUE_NAME, dbos_messages.WORKFLOW_NAME) == ("training", "claim")
    assert dbos_messages.format_workflow_id("job", 2) == "job.2"


def test_json_keys_of_a_job_source_are_stable():
    assert set(DatasetSnapshot.model_fields) >= {"dataset", "generation", "rows", "layout"}
