"""The station's record on disk."""

import shutil
import sqlite3
from types import SimpleNamespace

import pytest

from ncedge.formats import record


@pytest.mark.parametrize(("free", "cause"), [(0, "the disk is full"), (10**9, "disk I/O error")])
def test_a_failure_names_the_file_and_its_cause(ncedge, tmp_path, monkeypatch, free, cause):
    def failing(*_, **__):
        raise sqlite3.OperationalError("disk I/O error")

    record.Record(tmp_path).close()
    monkeypatch.setattr(sqlite3, "connect", failing)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert ncedge("record", tmp_path)[::2] == (1, f"error: {tmp_path / 'record.sqlite'}: {cause}\n")
