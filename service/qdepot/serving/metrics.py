"""The Prometheus metrics: query counts from all web workers, and job counts from the database."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from qdepot.errors import Unavailable
from qdepot.serving.counters import (
    BUCKETS,
    DECISIONS,
    FIRST_BUCKET,
    QUERIES,
    SECONDS,
    UNKNOWN_STATES,
    UNRECORDED_DECISIONS,
    QueryCounters,
)
from qdepot.storage import jobs
from qdepot.storage.database import Database

_LABELS = ("policy", "version")
_BUCKET_BOUNDS = (*map(str, map(float, BUCKETS)), "+Inf")


class MetricsCollector(Collector):
    def __init__(self, database: Database, counters: QueryCounters) -> None:
        self._database = database
        self._counters = counters

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_query_metrics()
        yield from self._collect_job_metrics()

    def _collect_query_metrics(self) -> tuple[Metric, ...]:
        queries = CounterMetricFamily("qdepot_queries", "States queried.", labels=_LABELS)
        unknown = CounterMetricFamily(
            "qdepot_unknown_states", "Untrained or extrapolated states queried.", labels=_LABELS
        )
        seconds = HistogramMetricFamily("qdepot_query_seconds", "Action selection latency.", labels=_LABELS)
        decisions = CounterMetricFamily(
            "qdepot_decisions", "Online decisions.", labels=[*_LABELS, "recorded"]
        )
        for labels, counts in self._counters.read_totals().items():
            queries.add_metric(labels, counts[QUERIES])
            unknown.add_metric(labels, counts[UNKNOWN_STATES])
            buckets = list(zip(_BUCKET_BOUNDS, counts[FIRST_BUCKET:].cumsum(), strict=True))
            seconds.add_metric(labels, buckets, counts[SECONDS])
            if counts[DECISIONS] or counts[UNRECORDED_DECISIONS]:
                decisions.add_metric([*labels, "true"], counts[DECISIONS])
                decisions.add_metric([*labels, "false"], counts[UNRECORDED_DECISIONS])
        return queries, unknown, seconds, decisions

    def _collect_job_metrics(self) -> Iterator[Metric]:
        counts = None
        with suppress(Unavailable), self._database.read() as tx:
            counts = jobs.count_jobs_by_status(tx)
        yield GaugeMetricFamily("qdepot_database_up", "Whether the database responds.", counts is not None)
        if counts is None:
            return
        yield GaugeMetricFamily("qdepot_queue_depth", "Queued jobs.", counts.get("queued", 0))
        yield GaugeMetricFamily("qdepot_jobs_running", "Running jobs.", counts.get("running", 0))
        finished = CounterMetricFamily("qdepot_jobs", "Finished jobs.", labels=["status"])
        for status in ("succeeded", "failed", "cancelled"):
            finished.add_metric([status], counts.get(status, 0))
        yield finished
