"""The API as a WSGI application: `gunicorn 'qdepot.app:create_app()'`."""

import os
from pathlib import Path

from flask import Flask

from qdepot import logs
from qdepot.api import (
    actions,
    datasets,
    docs,
    evaluation,
    health,
    hooks,
    jobs,
    online,
    policies,
    rules,
    tables,
    training,
)
from qdepot.api.context import AppContext
from qdepot.api.inference import views as inference
from qdepot.dashboard import routes as dashboard
from qdepot.processes import use_one_malloc_arena
from qdepot.registry.retraining import open_database
from qdepot.settings import Settings
from qdepot.storage.migrate import migrate_database

_RESOURCES = (
    training,
    evaluation,
    jobs,
    actions,
    inference,
    online,
    policies,
    rules,
    tables,
    datasets,
    health,
    docs,
    dashboard,
)


def create_app(settings: Settings | None = None, metrics_directory: Path | None = None) -> Flask:
    """Migrate the database and build the app. Workers that share `metrics_directory` sum their metrics."""
    logs.configure_logging()
    use_one_malloc_arena()
    settings = settings or Settings()
    database = open_database(settings.database_url)
    migrate_database(database)
    app = Flask("qdepot", static_folder=None)
    app.url_map.merge_slashes = False
    metrics_directory = metrics_directory or database.directory / f"metrics-{os.getppid()}"
    app.extensions["qdepot"] = AppContext(settings, database, metrics_directory)
    hooks.install_hooks(app)
    for resource in _RESOURCES:
        app.register_blueprint(resource.routes)
    return app
