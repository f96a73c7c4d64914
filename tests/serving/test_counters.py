from concurrent.futures import ThreadPoolExecutor

from qdepot import limits
from qdepot.serving.counters import QUERIES, QueryCounters


def test_metric_label_cardinality_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "METRIC_SERIES", 3)
    counters = QueryCounters(tmp_path)
    for version in range(50):
        counters.get_counter(f"policy{version % 10}", version).record_query(1, 0.001)

    totals = counters.read_totals().values()
    assert len(totals) == 7 and sum(counts[QUERIES] for counts in totals) == 50


def test_concurrent_increments_are_not_lost(tmp_path):
    counters = QueryCounters(tmp_path)

    def record_queries(count):
        for _ in range(count):
            counters.get_counter("p", 1).record_query(1, 0)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(record_queries, [100_000] * 4))
    assert counters.read_totals()["p", "1"][QUERIES] == 400_000
