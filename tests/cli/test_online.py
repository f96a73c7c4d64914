import json

from tests.support.service import wait_until


def test_online_commands_run_a_loop(qdepot, name):
    assert "--default-reward" in qdepot("online", name, "--features", "age,device", code=2).err
    qdepot("online", name, "--features", "age,device", "--actions", "none,coupon", "--default-reward", "null")
    changed = qdepot(
        "online", name, "--holdout", 1, "--baseline-action", "none", "--exploration", 0.2, "--json"
    )
    config = json.loads(changed.out)
    assert (config["default_reward"], config["exploration"], config["holdout"]) == (None, {"epsilon": 0.2}, 1)

    decision_id, action = qdepot("decide", name, "31,ios").out.split()
    assert action == "none"
    qdepot("reward", name, decision_id, "-2.5")
    wait_until(lambda: "0 decisions pending" in qdepot("results", name).out)
    output = qdepot("results", name).out
    assert "-2.5" in output and "live against holdout: inconclusive" in output
    assert json.loads(qdepot("decision", name, decision_id, "--json").out)["state"] == {
        "age": 31,
        "device": "ios",
    }
    qdepot("online", name, "--stop")
    assert "no running online loop" in qdepot("online", name, code=3).err
