"""The commands that run the service. They import it lazily, so that the other commands start fast."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qdepot.errors import Invalid
from qdepot.processes import freeze_imported_objects

if TYPE_CHECKING:
    from qdepot.settings import Settings

JobWorkersOption = Annotated[
    int | None, Option(min=0, help="The number of concurrent jobs.", show_default="2 to 4, by cores")
]


def run_service(
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(min=1, max=65535, show_default="8000")] = None,
    web_workers: Annotated[int | None, Option(min=1, show_default="one per core, up to 4")] = None,
    job_workers: JobWorkersOption = None,
) -> None:
    """Migrate the database, then run the API and the job worker."""
    settings = _load_settings(host=host, port=port, web_workers=web_workers, job_workers=job_workers)
    with freeze_imported_objects():
        from qdepot import launch

    launch.run_service(settings)


def run_worker(job_workers: JobWorkersOption = None) -> None:
    """Run jobs, on any machine that reaches the database."""
    settings = _load_settings(job_workers=job_workers)
    with freeze_imported_objects():
        from qdepot import launch

    launch.run_worker(settings)


def run_migrations() -> None:
    """Migrate the database to this release's schema."""
    from qdepot.storage import migrate
    from qdepot.storage.database import Database

    migrate.migrate_database(Database(_load_settings().database_url))
    print(f"The database is at revision {migrate.REVISION}.")


def back_up_database(
    file: Annotated[Path, Argument(help="The file to write.", dir_okay=False)],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Copy the SQLite database to a file, while the service runs."""
    from qdepot.storage import backup
    from qdepot.storage.database import Database

    backup.back_up_database(Database(_load_settings().database_url), file, overwrite=overwrite)
    print(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def _load_settings(**flags: str | int | None) -> "Settings":
    from pydantic import ValidationError

    from qdepot.schemas.validation import format_field_error
    from qdepot.settings import Settings

    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise Invalid(format_field_error(f"QDEPOT_{first['loc'][0]}".upper(), [first])) from None
