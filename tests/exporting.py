"""Models built by hand, and real databases and runtimes to score them in."""

import dataclasses
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg
import pyarrow as pa

from fsauc_dist import fit
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Gap, Number, Offset, Special
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from tests.helpers import numbers

ZONE = "Asia/Kathmandu"  # of every session, so that a result which depends on it is wrong
ODD = "a\"b` {x} @'; --"
WORDS = ["it's", "'); DROP TABLE t; --", "back\\slash\\", "${x}", "é\n;\n日本", " pad", "a", "a "]
USERS = [f"u{k}" for k in range(60)]


@cache
def _fitted():
    return fit(numbers(200), solver="exact", refine=0)


def model_of(*tables):
    """With random weights, and many zeros in crosses. An axis stands for its own table."""
    encoding = Encoding([t if isinstance(t, Table) else Table((t,)) for t in tables])
    rng = np.random.default_rng(0)
    w = rng.normal(size=encoding.terms)
    for table, span in encoding.spans():
        w[span] *= rng.random(table.size) < (1 if len(table.axes) == 1 else 0.6)
    return dataclasses.replace(_fitted(), encoding=encoding, w=w, support=None)


def awkward_rows(n=500):
    rng = np.random.default_rng(1)

    def column(values, dtype=None):
        values = [*values, None]
        return pa.array(values, dtype).take(rng.permutation(n) % len(values))

    edges = [-1, 0, 86_399_999_999, -86_400_000_001, 991_353_599_999_999]
    edges += [1_710_053_999_999_999, 1_710_054_000_000_000]  # New York's clocks go forward.
    micros = [*edges, *rng.integers(-(10**15), 3 * 10**15, 99).tolist()]
    grades = ["0.1", "0.35", "19.99", "3", "-2.5", "7.7", "0"]
    return pa.table(
        {
            "x": column([*rng.normal(size=99) * 2, 0.0, 1.0, np.nan, -50.0, 50.0]),
            "narrow": column([*(1000 + rng.normal(size=99)), np.nan], pa.float32()),
            "count": column(range(-1, 6)),
            "flag": column([True, False]),
            "kind": column([True, False]),
            ODD: column([*WORDS, "unseen", " a", "pad", "  it's ", "", " ", "A"]),
            "user": column([*USERS, "new", " u7 ", ""]),
            "code": column([1, 7, 8, 9]),
            "gappy": column([0.0, 3.0, 30.0, 1.05]),
            "answer": column(["yes", "no", "TRUE", "0", "maybe"]),
            "id": column([2**53, 2**53 + 1, 2**53 + 2, 5, 6]),
            "real": column(map(float, grades), pa.float32()),
            "double": column([*map(float, grades), np.nan, float(np.float32(0.1))]),
            "decimal": column(map(Decimal, grades), pa.decimal128(38, 25)),
            "whole": column([0, 3, 4, 40]),
            "naive": column(micros, pa.timestamp("us")),
            "zoned": column(micros, pa.timestamp("us", "America/New_York")),
            "day": column([date(1969, 12, 31), date(2024, 2, 29), date(2001, 6, 3)]),
            "bureau": column([-9, 99.9, 99999999.0, 0.7, 0.5, 25, 24.9, 700, np.nan], pa.float32()),
            "idle": column([timedelta(hours=k) for k in (-5, 0, 47, 48, 1000)], pa.duration("us")),
            "prior": pa.array(rng.normal(size=n)),
        }
    )


def awkward_model(without=()):
    """Every kind of table, less those that read the columns `without`."""
    x, count = Knots("x", [-2.0, 0.0, 0.5, 3.0]), Knots("count", [0.0, 1.0, 4.0], 1.5)
    narrow = Knots("narrow", [999.0, 1000.1, 1001.0])
    odd, user = Levels(ODD, [*WORDS, None], "text"), Levels("user", USERS, "text")
    kind, weekday = Levels("kind", ["false", "true", None], "boolean"), Weekday("zoned")
    hour = Knots("naive", [0.0, 6.0, 23.9], cycle="hour")
    grades = ["-2.5", "0", "0.1", "0.35", "19.99", "3", None]
    codes, local = [-9.0, 99.9, 99999999.0], "America/New_York"
    bureau = Steps("bureau", [0.7, 25.0, 600.0], special=codes)
    jobs = Groups(ODD, [*WORDS, None], "text", [0, 1, 2, 0, 1, 2, 0, 1, 3])
    users = Groups("user", USERS, "text", [k % 4 for k in range(60)])
    monthday = Steps("zoned", [2.0, 15.0, 29.0], cycle="monthday", zone=local)
    age = Knots("day", [-9e3, 0.0, 2e4], cycle="age", zone="", at="zoned", at_zone="+05:30")
    tables = [
        (Number("bureau", 3.0, codes),),
        (Number("idle", 1.5, kind="duration"),),
        *[(Special("bureau", code),) for code in codes],
        (Offset("prior"),),
        *[(Number(name, 0.25),) for name in ("x", "narrow", "count", "flag", "decimal")],
        *[(Gap(name),) for name in ("x", "count")],
        *[(axis,) for axis in (x, count, odd, user, kind, weekday, hour, Weekday("day"))],
        (Knots("x", np.linspace(-3, 3, 257).tolist()),),
        (Knots("zoned", [0.0, 100.0, 365.0], cycle="yearday"),),
        *[(axis,) for axis in (bureau, jobs, users, monthday, age, age.as_steps([0, 3650]))],
        (bureau.as_knots([0.0, 30.0, 800.0]),),
        (Knots("bureau", np.linspace(0, 800, 20).tolist(), 5.0, special=codes),),
        (Steps("x", np.linspace(-3, 3, 49).tolist()),),
        (Steps("count", []),),
        (Steps("flag", [0.5], kind="boolean"),),
        (Steps("idle", [0.0, 2.0], kind="duration"),),
        (Groups("real", grades, "number", [0, 0, 1, 1, 2, 2, 3]),),
        (Steps("day", [0.5], cycle="present", zone=""),),
        (Knots("zoned", [0.0, 24.0], cycle="hour", zone=local),),
        (Weekday("zoned", zone="CET"),),
        (Weekday("naive", groups=[1, 0, 0, 1, 0, 2, 2, 3]),),
        *[(bureau, jobs), (monthday, x)],
        (Levels("user", [*USERS, "u7 ", None], "text"),),
        (Levels("code", ["007", "1", "8", "08"], "text"),),
        (Levels("gappy", ["0", "3", "15", "30"], "text"),),
        (Levels("answer", ["no", "yes"], "text"),),
        (Levels("id", ["5", str(2**53), str(2**53 + 1)], "number"),),
        *[(Levels(name, grades, "number"),) for name in ("real", "double", "decimal")],
        (Levels("whole", [*grades, *map(str, range(10, 50))], "number"),),
        *[(x, count), (x, count, narrow), (x, odd), (kind, odd), (weekday, hour), (x, kind, count)],
    ]
    tables = [Table(axes) for axes in tables]
    tables += [Table((user, kind, count)).keeping(np.arange(1, 180, 3))]
    tables += [Table((kind, odd, user)).keeping(np.arange(0, 1620, 4))]
    tables += [Table((bureau, kind, count, monthday, jobs)).keeping(np.arange(0, 480, 11))]
    tables += [Table((bureau, kind)).keeping([])]
    return model_of(*(t for t in tables if not set(Encoding([t]).columns) & set(without)))


@contextmanager
def postgres_server():
    """Yields how to connect. The server refuses to run as root."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    assert any(found), "Install PostgreSQL's server: Debian's package is postgresql."
    programs = Path(next(filter(None, found))).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c timezone={ZONE}"
        run("pg_ctl", "-l", "log", "-o", settings, "start")
        try:
            yield f"host=127.0.0.1 port={port} user=test dbname=postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _untyped(value):
    if isinstance(value, timedelta):
        return value / timedelta(1)
    return str(value) if isinstance(value, date | Decimal) else value


class Database:
    """A connection, whose table `t` holds some rows and their numbers, `n`."""

    def __init__(self, dialect, address=None):
        self.dialect = dialect
        if dialect == "postgres":
            self.connection = psycopg.connect(address, autocommit=True)
            self.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        elif dialect == "duckdb":
            self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
            self.run(f"SET TimeZone = '{ZONE}'")
        else:
            self.connection = sqlite3.connect(":memory:")

    def close(self):
        self.connection.close()

    def run(self, script):
        getattr(self.connection, "executescript", self.connection.execute)(script)

    def load(self, rows):
        rows = rows.append_column("n", pa.array(range(len(rows))))
        if self.dialect == "duckdb":
            self.connection.from_arrow(rows).create("t")
            return
        values = zip(*(column.to_pylist() for column in rows.columns), strict=True)
        if self.dialect == "sqlite":
            self.run(f"CREATE TABLE t ({', '.join(map(_quoted, rows.column_names))})")
            plain = ([*map(_untyped, row)] for row in values)
            marks = ", ".join("?" * rows.num_columns)
            self.connection.executemany(f"INSERT INTO t VALUES ({marks})", plain)
            return
        with closing(duckdb.connect()) as namer:
            types = [str(x).replace("DOUBLE", "FLOAT8") for x in namer.from_arrow(rows).types]
        types = [x.replace("VARCHAR[]", "TEXT[]") for x in types]
        types = ["REAL" if x == "FLOAT" else "SMALLINT" if x == "TINYINT" else x for x in types]
        fields = map("{} {}".format, map(_quoted, rows.column_names), types)
        self.run(f"CREATE TABLE t ({', '.join(fields)})")
        with self.connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in values:
                copy.write_row(row)
        self.run("ANALYZE t")

    def scores(self, expression="score", source="scores"):
        found = self.connection.execute(f"SELECT n, {expression} FROM {source}").fetchall()
        return np.array([score for _, score in sorted(found)], float)


def onnx_scores(path, rows):
    """The graph's outputs, with the inputs that docs/serving.md describes."""
    onnx.checker.check_model(path, full_check=True)
    session, feeds = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), {}
    for given in session.get_inputs():
        column = rows[given.name]
        if given.type == "tensor(string)":
            feeds[given.name] = column.cast(pa.string()).fill_null("").to_numpy()
        elif given.type == "tensor(int64)":
            feeds[given.name] = column.to_numpy().astype("M8[us]").view(np.int64)
        else:
            values = [np.nan if x is None else float(_untyped(x)) for x in column.to_pylist()]
            feeds[given.name] = np.array(values, float)
    return session.run(None, feeds)
