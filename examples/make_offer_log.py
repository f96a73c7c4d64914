"""Print a simulated shop's log of offers as CSV: `python make_offer_log.py [ROWS] [SEED] > offers.csv`.

Each visitor got a random offer. A coupon works on young mobile visitors and on those who never ordered, and
free shipping on large baskets. The other columns do not change which offer is best.
"""

import csv
import math
import random
import sys

OFFER_COSTS = {"none": 0, "coupon": 4, "free_shipping": 5}
MARGIN = 20


def sample_visit(rng: random.Random) -> dict[str, object]:
    age, device = rng.randint(18, 75), rng.choice(["ios", "android", "desktop"])
    basket, is_member = round(rng.lognormvariate(3.7, 0.8), 2), rng.random() < 0.3
    days_since_order = None if rng.random() < 0.2 else int(rng.expovariate(1 / 40))
    offer = rng.choice(list(OFFER_COSTS))
    log_odds = -1 + 0.5 * is_member
    if offer == "coupon" and ((age <= 35 and device != "desktop") or days_since_order is None):
        log_odds += 1.6
    if offer == "free_shipping" and basket > 80:
        log_odds += 2.4
    has_ordered = rng.random() < 1 / (1 + math.exp(-log_odds))
    return {
        "age": age,
        "device": device,
        "basket": basket,
        "days_since_order": days_since_order,
        "is_member": is_member,
        "city": f"city-{int(rng.paretovariate(0.6)) % 200}",
        "hour": rng.randrange(24),
        "pages_seen": int(rng.expovariate(1 / 6)) + 1,
        "offer": offer,
        "profit": has_ordered * (MARGIN - OFFER_COSTS[offer]),
    }


def main(row_count: int = 12_000, seed: int = 0) -> None:
    rng = random.Random(seed)
    visits = [sample_visit(rng) for _ in range(row_count)]
    writer = csv.DictWriter(sys.stdout, visits[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(visits)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
