"""qdepot rows, delete-rows, history and stop-retraining, through the client."""

from pathlib import Path

import pytest

LOG = "stock,order,profit,note\n" + "".join(f"{n % 3},={n % 2},{n % 5},secret\n" for n in range(60))
COLUMNS = ("--state", "stock", "--action", "order", "--reward", "profit", "--one-step")


@pytest.mark.slow
@pytest.mark.parametrize("file", ["rows.csv", "rows.parquet"])
def test_exported_rows_train_the_same_policy(qdepot, name, file):
    Path("log.csv").write_text(LOG)
    qdepot("train", "log.csv", "--dataset", name, "--policy", name, "--seed", 1, *COLUMNS)
    qdepot("rows", name, file)
    qdepot("train", file, "--policy", name, "--seed", 1)
    assert b"secret" not in Path(file).read_bytes()
    assert qdepot("export", name, "--version", 1).out == qdepot("export", name, "--version", 2).out


def test_rows_are_deleted_and_retraining_is_stopped(qdepot, name):
    Path("log.csv").write_text(LOG)
    arguments = ("train", "log.csv", "--dataset", name, "--policy", name, *COLUMNS)
    qdepot(*arguments, "--retrain-after", 5, "--keep-versions", 3)
    qdepot(*arguments, "--replace", "--promote", "never")
    assert qdepot("jobs", "--dataset", name, "--automatic", "--json").out.strip() == "[]"

    assert "58 rows" in qdepot("delete-rows", name, "--start", 1, "--stop", 2).out
    assert qdepot("rows", name, "--stop", 1).out.splitlines()[1] == "2,'=0,2,"
    assert "names version 1" in qdepot("promote", name, 2, "--expected-version", 2, code=2).err
    assert "promoted" in qdepot("history", name).out
    assert "retrained each time" in qdepot("policies", name).out
    qdepot("stop-retraining", name)
    assert "retrained" not in qdepot("policies", name).out
