"""POST /policy/<id>/rollback."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.api import (
    assert_problem,
    assert_status,
    import_table,
    request_action_from_all_workers,
)


def create_versions(api, policy, version_count):
    for _ in range(version_count):
        import_table(api, policy, "state,a\nhere,1\n")


def set_alias(api, policy, version, alias="live", **fields):
    assert_status(api.http.put(f"/policy/{policy}/aliases/{alias}", json={"version": version, **fields}))


def roll_back(api, policy, **params):
    return api.http.post(f"/policy/{policy}/rollback", params=params)


def test_rollback_follows_the_history_and_skips_deleted_versions(api, name):
    create_versions(api, name, 6)
    for version in (3, 2, 4, 6):
        set_alias(api, name, version)
    assert api.http.delete(f"/policy/{name}/versions/4").status_code == 204

    policy = assert_status(roll_back(api, name))
    assert policy["aliases"]["live"]["version"] == 2 and policy["held"]
    assert {response.json()["version"] for response in request_action_from_all_workers(api, name)} == {2}
    change = assert_status(api.http.get(f"/policy/{name}/history"))["items"][0]
    assert (change["version"], change["reason"]) == (2, "Rolled back by hand.")
    assert assert_status(roll_back(api, name))["aliases"]["live"]["version"] == 1
    assert "older than 1" in assert_problem(roll_back(api, name), 409)


def test_rollback_ends_a_canary_first(api, name):
    create_versions(api, name, 3)
    set_alias(api, name, 2, canary={"version": 3, "share": 0.5})
    assert assert_status(roll_back(api, name))["aliases"]["live"] == {"version": 2, "canary": None}


def test_rollback_of_another_alias_uses_its_own_history_and_sets_no_hold(api, name):
    create_versions(api, name, 4)
    for alias, version in (("staging", 2), ("live", 3), ("staging", 4)):
        set_alias(api, name, version, alias)
    policy = assert_status(roll_back(api, name, alias="staging"))
    assert [policy["aliases"][alias]["version"] for alias in ("staging", "live")] == [2, 3]
    assert not policy["held"]


def test_rollback_of_an_unknown_policy_or_alias_is_not_found(api, name):
    assert "no policy" in assert_problem(roll_back(api, name), 404)
    create_versions(api, name, 1)
    assert "no alias" in assert_problem(roll_back(api, name, alias="staging"), 404)


def test_concurrent_rollbacks_each_go_back_one_version(api, name):
    create_versions(api, name, 6)
    for version in range(2, 7):
        set_alias(api, name, version)
    with ThreadPoolExecutor(5) as executor:
        policies = list(executor.map(lambda _: assert_status(roll_back(api, name)), range(5)))
    assert sorted(policy["aliases"]["live"]["version"] for policy in policies) == [1, 2, 3, 4, 5]
