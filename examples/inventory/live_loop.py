"""Starts from a deterministic baseline policy, and improves it by exploring while the shop runs.

Start the service, then run: python examples/inventory/live_loop.py
"""

import shop

import qdepot

NAME = "live-shop"
ROUNDS, DAYS = 6, 500

client = qdepot.Client()


def request_order(stock: int) -> int:
    """`allowed` lets the service explore orders that are not in the log."""
    return client.action(NAME, stock, epsilon=0.4, allowed=shop.ORDERS).action


def show_live_version() -> None:
    live = client.actions(NAME, range(shop.CAPACITY + 1))
    profit = shop.estimate_daily_profit(live.actions.__getitem__)
    print(f"Version {live.version} earns {profit:.2f} a day, and orders", *live.actions)


client.upload(NAME, shop.simulate_days(shop.get_baseline_order, DAYS, seed=0))
# The task is continuing, so the end of the log is a truncation.
client.train(dataset=NAME, policy=NAME, ends="truncated", fallback_action=0, retrain_after=DAYS)
show_live_version()

for round_index in range(1, ROUNDS + 1):
    # A real service would send each row as it happens, with client.feedback(NAME, **row).
    client.upload(NAME, list(shop.simulate_days(request_order, DAYS, seed=round_index)), append=True)
    # The append started a job. Waiting is optional, but this simulation outruns training.
    client.wait(next(client.jobs(policy=NAME)))
    show_live_version()
