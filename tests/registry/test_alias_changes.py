"""Preconditions, `force` and the history of alias changes."""

import pytest

from qdepot.registry import history
from qdepot.schemas.base import PageQuery
from qdepot.schemas.policies import Alias, Canary
from qdepot.storage.aliases import write_alias
from tests.support.api import assert_problem, assert_status, import_table
from tests.support.storage import open_migrated_database, store_version

ONE_FEATURE = "state,a\nhere,1\n"


def put_alias(service, policy, version, alias="live", **fields):
    return service.http.put(f"/policy/{policy}/aliases/{alias}", json={"version": version, **fields})


def test_stale_change_is_rejected_with_the_current_alias(service, name):
    for _ in range(3):
        import_table(service, name, ONE_FEATURE)
    assert_status(put_alias(service, name, 3, expected_version=1, expected_canary=0))
    assert_status(put_alias(service, name, 1, "staging", expected_version=0))
    for response in (
        put_alias(service, name, 1, canary={"version": 2, "share": 0.1}, expected_version=1),
        put_alias(service, name, 2, expected_version=0),
        service.http.post(f"/policy/{name}/rollback?expected_version=1"),
        service.http.post(f"/policy/{name}/rollback?expected_version=3&expected_canary=2"),
    ):
        assert_problem(response, 409, "conflict")
        assert response.json()["current"] == {"version": 3, "canary": None}
    assert_problem(service.http.delete(f"/policy/{name}/aliases/staging?expected_version=2"), 409)
    assert len(assert_status(service.http.get(f"/policy/{name}/history"))["items"]) == 3


@pytest.mark.parametrize(
    ("table", "reason"),
    [('{"states": [[1, 2]], "actions": ["a"], "q": [[1]]}', "2 features"), ("state,a\nthere,1\n", "none of")],
)
def test_version_that_cannot_read_the_live_states_needs_force(service, name, table, reason):
    import_table(service, name, ONE_FEATURE), import_table(service, name, table)
    for response in (
        put_alias(service, name, 2),
        put_alias(service, name, 1, canary={"version": 2, "share": 0.1}),
    ):
        assert reason in assert_problem(response, 409) and response.json()["needs_force"]
    assert_status(put_alias(service, name, 2, "staging"))
    assert_status(put_alias(service, name, 2, force=True))
    assert_problem(service.http.post(f"/policy/{name}/rollback"), 409)
    policy = assert_status(service.http.post(f"/policy/{name}/rollback?force=true"))
    assert policy["aliases"]["live"]["version"] == 1


def test_history_names_each_event_and_corrects_old_reasons(database_url):
    changes = [
        (2, None, "Imported.", "promoted", "Imported."),
        (2, (3, 0.1), "Canary started by hand.", "canary_started", "Canary started by hand."),
        (2, (3, 0.5), "Canary started by hand.", "canary_share_changed", "Canary share changed by hand."),
        (2, None, "Rolled back by hand.", "canary_ended", "Canary ended by hand."),
        (2, None, history.MANUAL_REASON, "updated", "Updated by hand."),
        (3, None, history.MANUAL_REASON, "promoted", "Promoted by hand."),
        (3, (2, 0.1), history.MANUAL_REASON, "canary_started", "Canary started by hand."),
        (2, None, "The canary did better.", "promoted", "The canary did better."),
        (1, None, history.MANUAL_REASON, "rolled_back", "Rolled back by hand."),
    ]
    store_version(database := open_migrated_database(database_url), "p", 1)
    with database.write() as tx:
        for version, canary, reason, *_ in changes:
            alias = Alias(version=version, canary=canary and Canary(version=canary[0], share=canary[1]))
            write_alias(tx, "p", "live", alias, reason, held=False)
            write_alias(tx, "p", "other", None, history.MANUAL_REASON, held=False)
        items = history.list_history(tx, "p", PageQuery()).items[::-1]
    assert [(item.event, item.reason) for item in items[::2]] == [change[3:] for change in changes]
    assert {item.event for item in items[1::2]} == {"deleted"}
    assert (items[4].previous_version, items[4].previous_canary.share) == (2, 0.1)
