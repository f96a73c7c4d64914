"""Concurrent single-row appends, which the fast path commits in groups."""

from concurrent.futures import ThreadPoolExecutor

import orjson

from tests.support.api import assert_problem, assert_status
from tests.support.in_process import ROW


def test_each_concurrent_append_is_stored_once_or_gets_its_own_error(service, name):
    def append_row(number):
        row = ROW | {
            "reward": 1e150 if number == 30 else float(number),
            "action": "new" if number == 40 else "stay",
        }
        return service.http.post(f"/datasets/{name}", json=row, headers={"Idempotency-Key": str(number)})

    assert assert_status(append_row(0)) == {"name": name, "rows": 1}
    numbers = [*range(1, 60), 5, 58, 59]
    with ThreadPoolExecutor(16) as executor:
        responses = dict(zip(numbers, executor.map(append_row, numbers), strict=True))
    assert "Row 1," in assert_problem(responses.pop(30), 422, "invalid_rows")

    lines = service.http.get(f"/datasets/{name}/rows?format=jsonl").content.splitlines()
    rewards = [orjson.loads(line)["reward"] for line in lines]
    assert sorted(rewards) == [0, *sorted(responses)]
    for number in responses.keys() - {5, 58, 59}:
        assert rewards[assert_status(responses[number])["rows"] - 1] == number


def test_idempotency_key_of_a_grouped_append_is_kept(service, name):
    def append_row(row):
        return service.http.post(f"/datasets/{name}", json=[row], headers={"Idempotency-Key": "key"})

    service.http.put(f"/datasets/{name}", json=[ROW])
    assert [assert_status(append_row(ROW))["rows"] for _ in range(2)] == [2, 2]
    assert_problem(append_row(ROW | {"reward": 2}), 409)
