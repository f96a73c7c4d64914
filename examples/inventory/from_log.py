"""Learns when to reorder from the log of a shop's baseline policy, and evaluates the result in the shop.

Start the service, then run: python examples/inventory/from_log.py
"""

from pathlib import Path

import shop

import qdepot

client = qdepot.Client()
client.upload("shop-orders", Path(__file__).with_name("orders.csv"))
# A stock level above any in the log needs no order.
report = client.train(dataset="shop-orders", policy="shop", fallback_action=0).report

print(f"Value of the logged behaviour: {report.log.logged_value:.0f} ± {report.log.logged_value_error:.0f}")
print(f"Value of the new policy:       {report.value:.0f} ± {report.value_error:.0f}")

orders = client.actions("shop", range(shop.CAPACITY + 1)).actions
print("Orders for a stock of 0, 1, 2 and so on:", *orders)
print(f"Profit a day, baseline:   {shop.estimate_daily_profit(shop.get_baseline_order):.2f}")
print(f"Profit a day, new policy: {shop.estimate_daily_profit(orders.__getitem__):.2f}")
