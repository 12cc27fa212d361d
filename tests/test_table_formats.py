"""Delta and Iceberg tables give the rows that their own readers return."""

import json
import struct
import zlib
from types import SimpleNamespace

import dask.dataframe as dd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import DataScan
from pyiceberg.types import DoubleType
from pyroaring import BitMap

from fsauc_dist import FsaucError, FsaucWarning, fit
from tests.helpers import mixed
from tests.inputs import exact, same_terms, values

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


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
    own = {"s3.endpoint": url, "s3.access-key-id": key, "s3.secret-access-key": secret}
    own |= {"s3.region": "us-east-1", "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    other = iceberg(tmp_path, "s3://lake/iceberg", **own)
    expected = exact(one.to_pyarrow_table())
    for table, path in (one, "s3://lake/delta"), (other, other.location()):
        same_terms(exact(path, storage_options=options), expected)
        same_terms(exact(table), expected)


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


def test_delta_column_mapping(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, rows(), partition_by=["job"], configuration=mapped)
    same_terms(exact(tmp_path), exact(rows()))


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
