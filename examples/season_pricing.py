"""Prices 20 tickets over 30 days. Start the service, then run: python examples/season_pricing.py"""

import math

import qdepot

PRICES, TICKETS, DAYS = [40, 60, 80, 100, 120], 20, 30


def sell_tickets(stock, price):
    """Each of a day's 3 visitors buys a ticket with a probability that falls with the price."""
    buy_probability = 1 - price / 130
    for demand in range(4):
        probability = math.comb(3, demand) * buy_probability**demand * (1 - buy_probability) ** (3 - demand)
        sold = min(demand, stock)
        yield probability, stock - sold, price * sold, sold == stock


client = qdepot.Client()
client.upload("season", qdepot.build_model(sell_tickets, start_states=[TICKETS], actions=PRICES))
client.train(dataset="season", policy="season", horizon=DAYS, start_states=[TICKETS])

print(f"Expected revenue: {client.action('season', TICKETS).value:.2f}")
for days_left in (30, 10, 2):
    prices = client.actions("season", [20, 10, 2], steps_left=days_left).actions
    print(f"{days_left} days left, prices for 20, 10 and 2 tickets:", *prices)
