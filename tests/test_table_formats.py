"""Delta and Iceberg tables give the rows that their own readers return."""

import datetime
import json
import os
import struct
import zlib
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import quote

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import DataScan
from pyiceberg.types import DoubleType
from pyroaring import BitMap

from fsauc_dist import FsaucError, FsaucWarning, fit
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.open import open_source
from fsauc_dist.engines.session import open_session
from tests.helpers import mixed
from tests.inputs import exact, kept, same_terms, values

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
VECTOR_LISTS = {"indices": "integer", "values": "double"}


def rows(seed=0):
    frame = mixed(900, seed).assign(shop=[1, 2, 3] * 300)
    return pa.Table.from_pandas(frame.assign(job=frame.job.replace("cook", "a/b c%")))


def delta(path, **options):
    write_deltalake(path, rows(1), partition_by=["job", "shop"], **options)
    write_deltalake(path, rows(), mode="overwrite", **options)
    table = DeltaTable(path, storage_options=options.get("storage_options"))
    table.delete("x0 > 1")
    return table


def iceberg(folder, warehouse=None, **options):
    warehouse = warehouse or f"file://{folder}"
    catalog = SqlCatalog("c", uri=f"sqlite:///{folder}/c.db", warehouse=warehouse, **options)
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows().schema)
    table.append(rows(1))
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.overwrite(rows())
    table.delete("x0 > 1")
    return table


@pytest.mark.parametrize("engine", ["local", "dask"], indirect=True)
@pytest.mark.slow
def test_after_an_overwrite_and_a_delete(engine, tmp_path):
    one, other = delta(tmp_path / "delta"), iceberg(tmp_path)
    for live, forms in (
        (one.to_pyarrow_table(), [tmp_path / "delta", one]),
        (other.scan().to_arrow(), [other.location(), other.metadata_location, other]),
    ):
        expected = exact(live, engine="local")
        assert expected.training.rows == (rows()["x0"].to_numpy() <= 1).sum()
        for data in forms:
            same_terms(exact(data, engine=engine), expected)
            assert values(data, "shop", where=[("shop", ">", 2)]) == [3] * (
                live["shop"].to_pylist().count(3)
            )


def test_tables_on_s3(s3, tmp_path):
    _, options = s3
    url, key, secret = options["endpoint_url"], options["key"], options["secret"]
    own = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    one = delta("s3://lake/delta", storage_options=own | {"allow_http": "true"})
    own = {"s3.endpoint": url, "client.access-key-id": key, "s3.secret-access-key": secret}
    own |= {"client.region": "eu-north-1", "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    other = iceberg(tmp_path, "s3://lake/iceberg", **own)
    expected = exact(one.to_pyarrow_table())
    for table, path in (one, "s3://lake/delta"), (other, other.location()):
        same_terms(exact(path, storage_options=options), expected)
        same_terms(exact(table), expected)
    assert len(values("s3://lake/delta@v1", "y", storage_options=options)) == 900
    with open_session("local") as session:
        (part,) = open_source(other, session, Expected()).partitions(["y"])
    client = part.pieces[0].file.fs.storage_options["client_kwargs"]
    assert (client["endpoint_url"], client["region_name"]) == (
        options["endpoint_url"],
        "eu-north-1",
    )


def test_a_checkpoint_belongs_to_its_snapshot(tmp_path):
    table = delta(tmp_path / "t")
    fit(tmp_path / "t", passes=1, checkpoint=tmp_path / "run")
    table.delete("x2 > 1")
    with pytest.raises(FsaucError, match="data"):
        fit(tmp_path / "t", passes=1, checkpoint=tmp_path / "run")


def test_iceberg_columns_follow_their_ids(tmp_path):
    table = iceberg(tmp_path)
    with table.update_schema() as schema:
        schema.rename_column("x0", "first")
    with table.update_schema() as schema:
        schema.add_column("x0", DoubleType())
    live = table.scan().to_arrow()
    table.append(live.set_column(6, "x0", live["x2"]))
    live = table.scan().to_arrow()
    assert sorted(values(table, "first")) == sorted(live["first"].to_pylist())
    with pytest.warns(FsaucWarning, match="'x0' is absent"):
        assert values(table, "x0").count(None) == live["x0"].null_count == len(live) // 2


def test_iceberg_inner_fields_follow_their_ids(tmp_path):
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("n")
    cell = {"a": 1.0, "b": 2.0, "c": 3.0}
    nested = pa.table({"s": [cell, None], "l": [[cell, cell], None]})
    entries = pa.array([[("k", cell)], None], pa.map_(pa.string(), nested["s"].type))
    nested = nested.append_column("m", entries)
    table = catalog.create_table("n.t", nested.schema)
    table.append(nested)
    for parent in ("s",), ("l", "element"), ("m", "value"):
        for old, new in "at", "ba", "tb":
            table.update_schema().rename_column((*parent, old), new).commit()
        table.update_schema().delete_column((*parent, "c")).commit()
        table.update_schema().add_column((*parent, "c"), DoubleType()).commit()
    cell = {"a": 2.0, "b": 1.0, "c": None}
    for name, expected in ("s", cell), ("l", [cell, cell]), ("m", [("k", cell)]):
        assert values(table, name)[0] == expected
    assert values(table, "s")[1] is None


def test_iceberg_files_with_no_ids_follow_the_name_mapping_and_the_defaults(tmp_path):
    table = iceberg(tmp_path).catalog.create_table("n.added", rows().schema)
    pq.write_table(rows(), tmp_path / "a.parquet")
    table.add_files([str(tmp_path / "a.parquet")])
    table.update_schema().rename_column("x0", "first").commit()
    table.update_schema().add_column("rate", DoubleType(), default_value=0.5).commit()
    assert values(table, "first", where=[("rate", "==", 0.5)]) == rows()["x0"].to_pylist()


def test_earlier_versions_by_a_suffix(tmp_path):
    delta(tmp_path / "delta")
    made = datetime.datetime(2024, 6, 1, 12, 0, 0, 250_000, datetime.UTC)
    for days, commit in enumerate(sorted(tmp_path.glob("delta/_delta_log/*.json"))):
        os.utime(commit, (made.timestamp() + days * 86_400,) * 2)  # A commit's time is its file's.
    other = iceberg(tmp_path)
    first, expected = other.history()[0], sorted(rows(1)["x0"].to_pylist())
    other.manage_snapshots().create_tag(first.snapshot_id, "june").commit()
    other.update_schema().rename_column("x0", "later").commit()
    appended = datetime.datetime.fromtimestamp(first.timestamp_ms / 1000, datetime.UTC)
    for path, suffixes in (
        (tmp_path / "delta", ["v0", made.isoformat(), f"{made:%Y%m%d%H%M%S%f}"[:17]]),
        (other.location(), [first.snapshot_id, "june", f"{appended:%F %T.%f}"]),
    ):
        for suffix in suffixes:
            assert sorted(values(f"{path}@{suffix}", "x0")) == expected
        for suffix, message in ("v9", "Choose"), ("2001-01-01", "later time"), ("x", "as in @v3"):
            with pytest.raises(FsaucError, match=message):
                values(f"{path}@{suffix}", "y")
    assert sorted(values(DeltaTable(tmp_path / "delta", version=0), "x0")) == expected
    pq.write_table(pa.table({"x0": [7]}), tmp_path / "delta@v0")
    assert values(tmp_path / "delta@v0", "x0") == [7]


def test_a_delta_log_is_replayed_from_each_kind_of_checkpoint(tmp_path):
    table, log = delta(tmp_path), tmp_path / "_delta_log"
    table.create_checkpoint()
    table.delete("x2 > 1")
    expected = sorted(table.to_pyarrow_table()["x0"].to_pylist())
    for version in range(3):
        (log / f"{version:020}.json").unlink()
    assert sorted(values(tmp_path, "x0")) == expected
    with pytest.raises(FsaucError, match=r"version 1\. Choose one from 2 to 3"):
        values(f"{tmp_path}@v1", "x0")

    actions = pq.read_table(single := log / f"{2:020}.checkpoint.parquet")
    single.unlink()
    parts = [log / f"{2:020}.checkpoint.{k:010}.{2:010}.parquet" for k in (1, 2)]
    pq.write_table(actions[:5], parts[0])
    with pytest.raises(FsaucError, match="files are missing"):
        values(tmp_path, "x0")
    pq.write_table(actions[5:], parts[1])
    assert sorted(values(tmp_path, "x0")) == expected

    parts[0].unlink()
    (log / "_sidecars").mkdir()
    pq.write_table(actions.select(["add"]), log / "_sidecars" / "a.parquet")
    lines = actions.select(["protocol", "metaData"]).to_pylist(maps_as_pydicts="strict")
    lines.append({"sidecar": {"path": "a.parquet"}})
    name = f"{2:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"
    (log / name).write_text("\n".join(map(json.dumps, lines)))
    assert sorted(values(tmp_path, "x0")) == expected


def test_delta_partition_values_have_their_types(tmp_path):
    time = datetime.datetime(2024, 7, 1, 10, 30, 0, 5)
    cells = [time, time.replace(tzinfo=datetime.UTC), time.date(), True, 0.5, Decimal("1.50"), "é"]
    table = pa.table({f"p{k}": [cell, None] for k, cell in enumerate(cells)} | {"k": [0, 1]})
    write_deltalake(tmp_path, table, partition_by=table.schema.names[:-1])
    for k, cell in enumerate(cells):
        assert set(values(tmp_path, f"p{k}")) == {cell, None}
        assert values(tmp_path, "k", where=[(f"p{k}", "==", cell)]) == [0]


def delta_struct(types):
    fields = [{"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in types.items()]
    return {"type": "struct", "fields": fields}


@pytest.mark.parametrize("prefix", ["", "file:", "file://"])
def test_a_delta_table_as_spark_writes_it(tmp_path, prefix):
    table = rows().select(["x0", "x1", "x2", "y"]).rename_columns(["a", "a ", "x2", "y"])
    vectors = [
        {"type": 1, "size": 1, "indices": [0], "values": [x]} for x in table["x2"].to_pylist()
    ]
    table = table.drop_columns("x2").append_column("v", pa.array(vectors))
    added = {
        "doc": [{"metadata": b"", "value": b"", "typed_value": 1}] * 900,
        "shop": [0] * 900,
        "at": [datetime.datetime(2024, 1 + k % 2, 1) for k in range(900)],
    }
    stored = pa.table(dict(zip(table.schema.names, table.columns, strict=True)) | added)
    (log := tmp_path / "a%20b" / "_delta_log").mkdir(parents=True)
    file = log.parent / "c d.parquet"
    pq.write_table(stored, file, use_deprecated_int96_timestamps=True, store_schema=False)

    lists = {n: {"type": "array", "elementType": t} for n, t in VECTOR_LISTS.items()}
    vector = {"type": "udt", "sqlType": delta_struct({"type": "byte", "size": "integer"} | lists)}
    types = {"a": "double", "a ": "double", "y": "long", "v": vector, "doc": "variant"}
    schema = json.dumps(delta_struct(types | {"shop": "long", "at": "timestamp"}))
    add = {"path": prefix + quote(str(file)), "size": file.stat().st_size, "modificationTime": 0}
    actions = [
        {"protocol": {"minReaderVersion": 3, "readerFeatures": ["variantShredding"]}},
        {"metaData": {"id": "a", "partitionColumns": ["shop"], "schemaString": schema}},
        {"add": add | {"partitionValues": {"shop": "7"}}},
    ]
    (log / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))

    same_terms(model := exact(log.parent, exclude=["shop", "doc"]), exact(table))
    assert exact(log.parent, " Y", features=["a"]).training.rows == 900
    assert values(log.parent, "shop", where=[("shop", ">", 0)]) == [7] * 900
    assert len(values(log.parent, "y", where=[("at", "<", "2024-01-15T00:00Z")])) == 450
    assert kept(model, log.parent, tmp_path, ["v"])["v"].to_pylist() == vectors
    with pytest.raises(FsaucError, match=r"'doc' .* shredded variant"):
        values(log.parent, "doc")


def test_delta_column_mapping(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    nested = rows().append_column("s", pa.array([{"a": 1, "b": [{"c": 2}]}] * 900))
    write_deltalake(tmp_path, nested, partition_by=["job"], configuration=mapped)
    same_terms(exact(tmp_path), exact(rows()))
    assert values(tmp_path, "s") == nested["s"].to_pylist()


def test_row_level_deletes_are_refused_by_name(tmp_path, monkeypatch):
    path = tmp_path / "delta"
    write_deltalake(path, rows(), configuration={"delta.enableDeletionVectors": "true"})
    assert len(values(path, "y")) == 900
    actions = map(json.loads, (path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "add" in action)
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + BitMap([3]).serialize()
    framed = struct.pack(">bi", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (path / "deleted.bin").write_bytes(framed)
    vector = {"storageType": "p", "pathOrInlineDv": (path / "deleted.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 1}
    commit = [{"remove": {"path": add["path"], "dataChange": True}}]
    commit.append({"add": add | {"deletionVector": vector}})
    (path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    with pytest.raises(FsaucError, match="has deletion vectors"):
        exact(path)

    table = iceberg(tmp_path)  # pyiceberg cannot write delete files.
    monkeypatch.setattr(DataScan, "plan_files", lambda _: [SimpleNamespace(delete_files={"a"})])
    with pytest.raises(FsaucError, match="row-level deletes"):
        exact(table)


@pytest.mark.slow
def test_a_table_is_never_read_as_a_heap_of_files(tmp_path):
    delta(tmp_path / "all" / "t")
    for path in "all", "all/t/job=nurse", "all/t/*/*/*.parquet":
        with pytest.raises(FsaucError, match="files of the Delta table"):
            exact(tmp_path / path)
    with pytest.warns(FsaucWarning, match="files of the Delta table"):
        values(dd.read_parquet(tmp_path / "all" / "t"), "y")
    with pytest.raises(FsaucError, match="files of the Iceberg table"):
        exact(iceberg(tmp_path).location() + "/data")
    (tmp_path / "hudi" / ".hoodie").mkdir(parents=True)
    with pytest.raises(FsaucError, match="Hudi is not supported"):
        exact(tmp_path / "hudi")
