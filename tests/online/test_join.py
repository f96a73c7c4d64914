"""Each decision becomes exactly one row, which follows its latest reward."""

import time

import pytest

from qdepot.data.columns import decode_labels
from qdepot.online import join
from qdepot.online.maintenance import clean_up_loops
from qdepot.storage import decisions, statistics
from tests.support.api import assert_problem, assert_status

DAY = 24 * 3600


def summarize_live_arm(loop, **query):
    results = loop.get_results(**query)
    return results["arms"][0]["decisions"], results["arms"][0]["mean_reward"], results["pending"]


def test_rows_wait_for_the_timeout_and_follow_late_and_replaced_rewards(stored_loop):
    loop = stored_loop
    loop.start(default_reward=-1)
    batch = loop.decide_batch(["x", "y", None])
    first, second, third = batch["decision_ids"]
    loop.send_rewards({first: 5})
    loop.send_rewards({first: 2})
    loop.join(seconds_later=2)
    assert loop.read_rows() is None and summarize_live_arm(loop) == (0, None, 3)

    loop.join()
    rows = loop.read_rows()
    assert rows.reward.tolist() == [2, -1, -1] and rows.terminated.all()
    assert decode_labels(rows.state[0]) == ["x", "y", None] and decode_labels(rows.action) == batch["actions"]
    assert rows.propensity.tolist() == [0.5] * 3 and rows.time == pytest.approx(time.time(), abs=60)

    loop.send_rewards({first: 3, third: 7})
    loop.join()
    assert loop.read_rows().reward.tolist() == [3, -1, 7] and summarize_live_arm(loop) == (3, 3, 0)
    record = assert_status(loop.http.get(f"{loop.path}/decisions/{second}"))
    assert (record["state"], record["reward"], record["status"]) == ({"segment": "y"}, None, "joined")


def test_null_default_reward_joins_at_once_and_omits_unrewarded_decisions(stored_loop):
    loop = stored_loop
    loop.start(default_reward=None)
    rewarded, late, _ = loop.decide_batch(["x"] * 3)["decision_ids"]
    loop.send_rewards({rewarded: 1})
    loop.join(seconds_later=0.1)
    assert summarize_live_arm(loop) == (1, 1, 2)
    loop.join()
    assert summarize_live_arm(loop) == (1, 1, 0)
    assert assert_status(loop.http.get(f"{loop.path}/decisions/{late}"))["status"] == "expired"
    loop.send_rewards({late: 3})
    loop.join()
    assert loop.read_rows().reward.tolist() == [1, 3] and summarize_live_arm(loop) == (2, 2, 0)


def test_repeated_decision_id_returns_the_first_response(stored_loop):
    loop = stored_loop
    loop.start()
    first = loop.decide(decision_id="order/7 #", allowed=["a"])
    assert loop.decide("other", decision_id="order/7 #", allowed=["b"]) == first
    batch = loop.decide_batch(["x"] * 3, decision_ids=[7, "7", "order/7 #"], allowed=[["b"], ["a"], ["b"]])
    assert batch["actions"] == ["b", "b", "a"]
    assert assert_status(loop.http.get(f"{loop.path}/decisions/order%2F7%20%23"))["action"] == "a"
    loop.join()
    assert len(loop.read_rows()) == 2


def test_bad_rewards_do_not_lose_the_rest_of_their_batch(stored_loop):
    loop = stored_loop
    loop.start()
    known = loop.decide()["decision_id"]
    body = [{"decision_id": "unknown", "reward": 1}, {"decision_id": known, "reward": "1"}, None]
    body += [
        {"decision_id": "\0", "reward": 1},
        *({"decision_id": known, "reward": r} for r in (1e300, 4, 6)),
    ]
    receipt = assert_status(loop.http.post(f"{loop.path}/rewards", json=body))
    errors = [(error["index"], error["code"]) for error in receipt["errors"]]
    assert errors == [(0, "not_found"), *((index, "invalid") for index in (1, 2, 3, 4))]
    assert receipt["accepted"] == 2
    assert "reward" in assert_problem(loop.http.post(f"{loop.path}/rewards", json=body[1]), 422)
    loop.join()
    assert loop.read_rows().reward.tolist() == [6]


def test_episode_chains_decisions_even_after_its_timeout(stored_loop):
    loop = stored_loop
    loop.start()
    loop.decide_batch(["s0", "t0", "s1"], episodes=["e", "f", "e"])
    loop.join()
    rows = loop.read_rows()
    assert decode_labels(rows.next_state[0]) == ["s1", None, None]
    assert rows.truncated.tolist() == [False, True, True] and not rows.terminated.any()

    loop.send_rewards({loop.decide("s2", episode="e")["decision_id"]: 6}, terminated=True)
    loop.decide("reused", episode="e")
    loop.join()
    loop.join(602)
    rows = loop.read_rows()
    assert decode_labels(rows.next_state[0]) == ["s1", None, "s2", None, None]
    assert rows.truncated.tolist() == [False, True, False, False, True]
    assert rows.terminated.tolist() == [False, False, False, True, False]
    arm = loop.get_results()["arms"][0]
    assert (arm["decisions"], arm["episodes"], arm["mean_return"]) == (5, 3, 2)


@pytest.mark.parametrize("interference", ["reward", "join"])
def test_commit_during_a_join_is_neither_lost_nor_counted_twice(stored_loop, monkeypatch, interference):
    loop = stored_loop
    loop.start()
    decision_id = loop.decide()["decision_id"]
    prepare_rewrite = join.rows.prepare_rewrite

    def commit_concurrently(*arguments):
        monkeypatch.undo()
        if interference == "join":
            loop.join()
        loop.send_rewards({decision_id: 9})
        return prepare_rewrite(*arguments)

    monkeypatch.setattr(join.rows, "prepare_rewrite", commit_concurrently)
    loop.join()
    loop.join(602)
    assert loop.read_rows().reward.tolist() == [9] and summarize_live_arm(loop) == (1, 9, 0)


def test_late_rewards_find_their_rows_after_a_deletion(loop):
    loop.start()
    ids = []
    for _ in range(3):
        ids += loop.decide_batch(["x"] * 100)["decision_ids"]
        loop.join()
    assert_status(loop.http.delete(f"/datasets/{loop.policy}/rows?start=11&stop=150"))
    loop.send_rewards({ids[index]: index for index in (5, 20, 150, 299)})
    loop.join()
    rewards = loop.read_rows().reward.tolist()
    assert {index: reward for index, reward in enumerate(rewards) if reward} == {5: 5, 10: 150, 159: 299}


@pytest.mark.parametrize(
    ("query", "log"),
    [
        ("", "segment,action,reward,next_segment\nx,a,1,y\n"),
        ("", "segment,action,reward,episode\nx,a,1,e\ny,b,1,e\n"),
        ("", "segment,action,reward,episode,step\nx,a,1,e,0\ny,b,1,e,1\n"),
        ("&one_step=true", "segment,action,reward\nx,a,1\n"),
    ],
)
def test_dataset_may_already_hold_a_log(loop, query, log):
    row_count = assert_status(loop.http.put(f"/datasets/{loop.policy}?state=segment{query}", content=log))[
        "rows"
    ]
    loop.start()
    ids = loop.decide_batch(["p", "q"], episodes=["new"] * 2)["decision_ids"]
    loop.join()
    loop.send_rewards({ids[1]: 4}, terminated=True)
    loop.join()
    rows = loop.read_rows()
    assert rows.reward.tolist() == [1] * row_count + [0, 4] and rows.terminated[-1]
    assert decode_labels(rows.next_state[0])[-2:] == ["q", None]


def test_incompatible_dataset_raises_an_alert_and_loses_nothing(loop):
    loop.start()
    loop.decide()
    model = "state,action,reward,next_state,probability\nx,a,1,x,1\n"
    assert_status(loop.http.put(f"/datasets/{loop.policy}", content=model))
    loop.join()
    assert [alert["code"] for alert in loop.get_results()["alerts"]] == ["join_failing"]
    assert f'qdepot_alert{{alert="join_failing",policy="{loop.policy}"}} 1' in loop.http.get("/metrics").text
    assert "online" in assert_problem(loop.http.delete(f"/datasets/{loop.policy}"), 409)
    loop.start(dataset=f"{loop.policy}-new")
    loop.join()
    assert summarize_live_arm(loop) == (1, 0, 0) and not loop.get_results()["alerts"]


def test_since_is_exact_within_a_period(loop):
    loop.start()
    loop.decide_batch(["x"] * 30)
    time.sleep(0.01)
    since = time.time()
    loop.send_rewards(dict.fromkeys(loop.decide_batch(["x"] * 20)["decision_ids"], 2))
    loop.join()
    assert summarize_live_arm(loop, since=since) == (20, 2, 0)
    assert summarize_live_arm(loop, since="2000-01-01T00:00:00") == (50, 0.8, 0)


def test_retention_deletes_records_and_keeps_rows_and_results(stored_loop):
    loop = stored_loop
    loop.start(retention=DAY)
    joined = loop.decide()["decision_id"]
    loop.join(seconds_later=601)
    pending = loop.decide()["decision_id"]
    clean_up_loops(loop.database, time.time() + DAY)
    assert loop.http.get(f"{loop.path}/decisions/{joined}").status_code == 200
    clean_up_loops(loop.database, time.time() + 40 * DAY)
    assert [error["decision_id"] for error in loop.send_rewards({joined: 1, pending: 1})["errors"]] == [
        joined
    ]
    assert len(loop.read_rows()) == 1 and summarize_live_arm(loop) == (1, 0, 1)

    loop_id = loop.read_loop().id
    with loop.database.read() as tx:
        assert [key.seconds for key in statistics.read_sums(tx, loop_id)] == [DAY]
    assert loop.http.delete(loop.path).status_code == 204
    loop.start()
    assert summarize_live_arm(loop) == (0, None, 0)
    while clean_up_loops(loop.database, time.time()):
        pass
    with loop.database.read() as tx:
        assert not decisions.has_decisions(tx, loop_id) and not statistics.read_sums(tx, loop_id)
