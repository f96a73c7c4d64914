"""The Prometheus metrics of online loops that come from the database."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qdepot import limits
from qdepot.errors import Unavailable
from qdepot.online.alerts import list_alerts
from qdepot.schemas.results import AlertCode
from qdepot.storage import decisions, loops, statistics
from qdepot.storage.database import Database


class OnlineCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        alerts = GaugeMetricFamily("qdepot_alert", "1 while the alert is active.", labels=["policy", "alert"])
        pending = GaugeMetricFamily(
            "qdepot_pending_decisions", "Decisions not yet joined.", labels=["policy"]
        )
        with suppress(Unavailable), self._database.read() as tx:
            for loop in [loop for loop in loops.list_loops(tx) if loop.running][: limits.METRIC_SERIES]:
                sums = statistics.read_sums(tx, loop.id)
                active = {alert.code for alert in list_alerts(tx, loop, sums, time.time())}
                for code in get_args(AlertCode):
                    alerts.add_metric([loop.policy, code], code in active)
                pending.add_metric([loop.policy], decisions.count_pending(tx, loop.id))
        yield from (alerts, pending)
