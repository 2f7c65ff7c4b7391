"""Forks, copies, readers and interruptions lose nothing from a folder, and damage is noticed."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
from numpy.testing import assert_array_equal

import jaxbandit as jb
from jaxbandit._storage import journal
from jaxbandit._storage.journal import FILE, VERSION, Journal

from ..problems import new_state
from . import stored
from .serving import XS, assert_same, crashed, serve

FORKS = """
import gc, os, sys, threading
import numpy as np
import jaxbandit as jb
from tests.problems import new_state

folder, X = sys.argv[1], np.ones((8, 6))


def fork():
    "A child that, when it is told to, drops its copy of the experiment and exits."
    reading, writing = os.pipe()
    if child := os.fork():
        return lambda: (os.write(writing, b"!"), os.waitpid(child, 0))
    os.read(reading, 1)
    del globals()["live"]
    gc.collect()
    os._exit(0)


live = jb.Experiment(folder, new_state("streaming"))
live.act(X)
fork()()
try:
    jb.Experiment(folder)
except ValueError as error:
    print(error, flush=True)

# Another thread is in the middle of writing when this child is made.
def rows():
    yield from [(f"spare {i}", 0, bytes(10**6)) for i in range(4)]
    begun.set(), forked.wait()

begun, forked = threading.Event(), threading.Event()
change = "INSERT INTO checkpoints VALUES (?, ?, ?)", rows()
threading.Thread(target=lambda: live._journal.write(change)).start()
begun.wait(10)
during, after = fork(), fork()
during(), forked.set()
[thread.join() for thread in threading.enumerate()[1:] if not thread.daemon]

live.close()
live = jb.Experiment(folder)
after()
for _ in range(50):
    live.act(X)
os._exit(0)
"""


def run(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300).stdout


def on_disk(folder, query="SELECT count(*) FROM decisions"):
    with closing(sqlite3.connect(folder / FILE)) as database:
        return database.execute(query).fetchone()[0]


def test_forked_children_neither_free_the_folder_nor_lose_its_decisions(tmp_path):
    assert "open in another Experiment" in run(FORKS, tmp_path)
    assert on_disk(tmp_path) == 51 and on_disk(tmp_path, "PRAGMA integrity_check") == "ok"
    assert on_disk(tmp_path, "SELECT count(*) FROM checkpoints") == 6


def test_copying_an_open_folder_and_then_connecting_to_it_loses_nothing(live, tmp_path):
    live.act(XS[0])
    shutil.copytree(live.folder, tmp_path / "copy")  # This drops the process's locks on the file.
    program = "import sqlite3, sys; a = sqlite3.connect(sys.argv[1]); "
    run(program + "a.backup(sqlite3.connect(':memory:')); a.close()", live.folder / FILE)
    for _ in range(50):
        live.act(XS[0])
    assert on_disk(crashed(live, tmp_path / "crashed")) == 51


def test_the_one_file_holds_every_call_that_has_returned(live, tmp_path):
    serve(live, 0, 100)
    shutil.copy(live.folder / FILE, tmp_path)
    with jb.Experiment(tmp_path) as resumed:
        assert_same(resumed.state, live.state)
        assert resumed.act(XS[0]).id == 100


def test_a_backup_is_of_one_moment_though_the_service_goes_on(live, tmp_path, monkeypatch):
    serve(live, 0, 100)
    live.act(XS[:100])
    before, rows = (live.state, live.pending), journal.Database.rows

    def serving_between_lots(self, query, *parameters):
        if query.startswith("INSERT INTO main.decisions"):
            serve(live, 0, 1)
        return rows(self, query, *parameters)

    monkeypatch.setattr(journal, "LOT_BYTES", 2**14)
    monkeypatch.setattr(journal.Database, "rows", serving_between_lots)
    jb.backup(live.folder, tmp_path / "monday")
    assert live.state.round > 102
    with jb.Experiment(tmp_path / "monday") as restored:
        assert_same((restored.state, restored.pending), before)
    with pytest.raises(ValueError, match="holds an experiment already"):
        jb.backup(tmp_path / "monday", live.folder)


def test_a_long_reading_holds_up_neither_a_service_nor_its_restart(live):
    serve(live, 0, 100)
    live.close()
    with closing(Journal(live.folder, writes=False)) as reader, reader.transaction():
        assert reader.decision_count() == 100
        with jb.Experiment(live.folder) as restarted:
            serve(restarted, 0, 100)
        assert reader.decision_count() == 100


def test_another_programs_query_is_named_as_the_cause_of_a_wait(live):
    live._journal.rows("PRAGMA busy_timeout = 1")
    with closing(sqlite3.connect(live.folder / FILE)) as other:
        other.executescript("BEGIN; SELECT count(*) FROM decisions")
        with pytest.raises(TimeoutError, match="Another program holds"):
            live.act(XS[0])
    assert live.act(XS[0]).id == 0


@pytest.mark.parametrize("step", ["act", "observe", "add_arm"])
def test_ctrl_c_that_comes_with_the_commit_changes_nothing(live, tmp_path, step):
    ids = live.act(XS[:100]).id
    call = {"act": partial(live.act, XS[0]), "observe": partial(live.observe, ids, 1.0)}
    call, before = call.get(step, live.add_arm), live.state

    def interrupt_after_the_commit(frame, event, function):
        if event == "return" and on_disk_now() != at_first:
            signal.raise_signal(signal.SIGINT)

    def on_disk_now():
        return [x.stat().st_mtime_ns for x in live.folder.iterdir() if not x.name.endswith("nal")]

    for file in live.folder.iterdir():
        os.utime(file, (0, 0))
    at_first, handler = on_disk_now(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sys.setprofile(interrupt_after_the_commit)
            call()
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, handler)
    with jb.Experiment(crashed(live, tmp_path / "copy")) as resumed:
        for each in (live, resumed):
            assert_same((each.state, each.pending), (before, ids))
            assert each.act(XS[0]).id == 100


def cut(file, length):
    os.truncate(file, file.stat().st_size + length if length else 0)


DAMAGE = {
    "8 bytes short": (partial(cut, length=-8), "cut short"),
    "2,000 bytes short": (partial(cut, length=-2000), "cut short"),
    "a page short": (partial(cut, length=-4096), "damaged"),
    "empty": (partial(cut, length=0), "damaged"),
    "another file": (lambda file: file.write_bytes(b"text" * 1024), "damaged"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused_whether_it_is_open_or_not(live, tmp_path, damage, message):
    serve(live, 0, 100)
    damage(live.folder / FILE)
    with pytest.raises(ValueError, match=message):
        live.act(XS[0])
    live.close()
    begin = partial(jb.Experiment, state=new_state("streaming"))
    for opening in (begin, jb.read_log, lambda folder: jb.backup(folder, tmp_path / "copy")):
        with pytest.raises(ValueError, match=message):
            opening(live.folder)


def test_a_later_format_is_refused(live):
    live.close()
    with closing(sqlite3.connect(live.folder / FILE)) as database:
        database.execute(f"PRAGMA user_version = {VERSION + 1}")
    for opening in (jb.Experiment, jb.read_log):
        with pytest.raises(ValueError, match="Upgrade jaxbandit"):
            opening(live.folder)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_nothing_is_acknowledged_once_the_folder_is_gone(live, tmp_path, fate):
    waiting, copy = live.act(XS[0]), crashed(live, tmp_path / "copy")
    shutil.rmtree(live.folder)
    if fate == "replaced":
        copy.rename(live.folder)
    for call in (lambda: live.act(XS[0]), lambda: live.observe(waiting.id, 1.0)):
        with pytest.raises(FileNotFoundError, match="deleted, moved or replaced"):
            call()


def test_no_id_is_issued_again_after_the_file_is_overwritten_or_deleted(live):
    earlier = (live.folder / FILE).read_bytes()
    live.act(XS[0])
    (live.folder / FILE).write_bytes(earlier)
    with pytest.raises(ValueError, match="lost decisions"):
        live.act(XS[0])
    live.close()
    (live.folder / FILE).unlink()
    with pytest.raises(ValueError, match="is missing"):
        jb.Experiment(live.folder, new_state("streaming"))


def test_a_commit_that_a_crash_cut_off_is_undone_or_else_noticed(live, tmp_path):
    serve(live, 0, 100)

    def rows():
        """More than SQLite keeps in memory, so that it has begun to change the file."""
        yield from [(bytes(10**5), number) for number in range(100)]
        for name in ("whole", "read", "torn"):
            crashed(live, tmp_path / name)

    live._journal.write(("UPDATE decisions SET context = ? WHERE id = ?", rows()))
    assert_array_equal(jb.read_log(tmp_path / "read").contexts, XS[:100])
    with jb.Experiment(tmp_path / "whole") as resumed:
        assert_same(resumed.state, live.state)
    (tmp_path / "torn" / f"{FILE}-journal").unlink()
    with pytest.raises(ValueError, match="damaged"):
        jb.Experiment(tmp_path / "torn")


def test_a_folder_that_crashed_with_a_write_ahead_log_opens_whole_and_goes_on(tmp_path):
    copies = [shutil.copytree(stored.FOLDER / "crashed-1", tmp_path / name) for name in "abc"]
    assert len(jb.read_log(copies[0]).rewards) == 45
    with jb.Experiment(copies[1]) as live:
        assert live.state.round == 45 and len(live.pending) == 15
        live.observe(live.pending, 0.0)
        assert live.act(XS[0]).id == 60
        assert not (live.folder / f"{FILE}-wal").exists()
    (copies[2] / f"{FILE}-wal").rename(copies[2] / f"{FILE}-shm")
    with pytest.raises(ValueError, match="-wal, which held its latest calls, is missing"):
        jb.Experiment(copies[2])
