"""The application's long-lived objects, which the views and the fast path share."""

import os
import threading
from functools import lru_cache
from pathlib import Path

from flask import current_app

from qdepot.api.authorization import Authorizer
from qdepot.catalogue.catalogue import Catalogue
from qdepot.limits import MIB
from qdepot.online.metrics import OnlineCollector
from qdepot.online.recorder import Recorder
from qdepot.online.service import OnlineService
from qdepot.serving.action_service import ActionService
from qdepot.serving.alias_resolver import AliasResolver
from qdepot.serving.counters import QueryCounters
from qdepot.serving.long_polling import JobLongPoller
from qdepot.serving.metrics import MetricsCollector
from qdepot.settings import Settings
from qdepot.storage.appends import DatasetAppender
from qdepot.storage.database import Database


class AppContext:
    def __init__(self, settings: Settings, database: Database, metrics_directory: Path) -> None:
        self.settings = settings
        self.database = database
        self.appender = DatasetAppender(database)
        self.authorizer = Authorizer(settings)
        self.catalogue = Catalogue(settings.env_modules)
        counters = QueryCounters(metrics_directory)
        self.metrics_collector = MetricsCollector(database, counters)
        self.alias_resolver = AliasResolver(database, settings.cache_mb * MIB)
        self.action_service = ActionService(self.alias_resolver, counters)
        self.online_service = OnlineService(self.alias_resolver, counters)
        self.online_collector = OnlineCollector(database)
        self.recorder = Recorder(database)
        self.job_long_poller = JobLongPoller(database)
        # Once per job: its worker may be on another machine, or may not have signalled the change yet.
        save_policy = self.alias_resolver.outage_store.save_policy
        self.apply_job_success = lru_cache(4096)(lambda _job_id, policy: save_policy(policy))
        self._started_pid: int | None = None
        self._start_lock = threading.Lock()

    def start_threads(self) -> None:
        """Start the background threads once per process, since threads do not survive a fork."""
        with self._start_lock:
            if self._started_pid != os.getpid():
                self._started_pid = os.getpid()
                self.alias_resolver.start()
                self.job_long_poller.start()
                self.recorder.start()


def get_context() -> AppContext:
    context: AppContext = current_app.extensions["qdepot"]
    return context
