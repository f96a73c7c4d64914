"""Goes from no data to a measured gain over the old rule, which was to make no offer.

Start the service, then run: python examples/offers.py
"""

import random
import time

import qdepot

POLICY = "online-offers"
BATCH_SIZE, MAX_BATCHES = 1000, 30

client = qdepot.Client()
rng = random.Random(0)


def sample_visitor() -> dict:
    return {"age": rng.randint(18, 70), "device": rng.choice(["ios", "android", "desktop"])}


def simulate_purchase(visitor: dict, offer: str) -> float:
    """The service does not know these rates."""
    rates = {
        "none": 0.2,
        "coupon": 0.6 if visitor["age"] < 35 else 0.1,
        "free_shipping": 0.6 if visitor["device"] == "desktop" else 0.1,
    }
    return float(rng.random() < rates[offer])


client.start_online(
    POLICY,
    features=["age", "device"],
    actions=["none", "coupon", "free_shipping"],
    default_reward=None,  # Every decision gets a reward here. To report only purchases, use 0.
    holdout=0.2,
    baseline_action="none",
)

for _ in range(MAX_BATCHES):
    # A real service would call client.decision for each visitor, and client.reward later.
    visitors = [sample_visitor() for _ in range(BATCH_SIZE)]
    batch = client.decisions(POLICY, visitors)
    outcomes = zip(batch.decision_ids, map(simulate_purchase, visitors, batch.actions), strict=True)
    client.rewards(POLICY, [{"decision_id": id, "reward": reward} for id, reward in outcomes])

    # Waiting is optional, but this simulation outruns the join and the retraining.
    while (results := client.results(POLICY)).pending:
        time.sleep(0.1)
    client.wait(next(client.jobs(policy=POLICY)))

    [comparison] = results.comparisons
    print(", ".join(f"{arm.arm} {arm.mean_reward:.3f}" for arm in results.arms), "->", comparison.verdict)
    if comparison.verdict == "better":
        print("The gain per visitor is between {:.3f} and {:.3f}.".format(*comparison.interval))
        break
