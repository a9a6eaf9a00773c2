"""The layer, built with each warehouse's client."""

import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.stack.toolchain import ROOT, RUNTIME_PYTHON, build_in

pytestmark = pytest.mark.toolchain

# For a function with its layers, unzipped.
LAMBDA_LIMIT_BYTES = 250 * 2**20
# With nothing but the layer on its path, which Parquet's decoding process must inherit.
USE_THE_LAYER = """
import importlib, sys
layer, warehouse, export = sys.argv[1:]
sys.path.insert(0, layer)
importlib.import_module(f"billonce.services.usage.warehouse.{warehouse}")
from billonce.services.usage import open_usage
print(*open_usage(export).list_periods(None))
"""
ROW = {"customer_id": 1, "stripe_customer_id": "cus_1", "billing_period": 202611, "amount_cents": 1}


@pytest.mark.parametrize("warehouse", ["snowflake", "bigquery"])
def test_the_layer_with_a_client_fits_in_lambda(tmp_path, warehouse):
    build = tmp_path / "build"
    try:
        build_in(tmp_path, BILLONCE_WAREHOUSE=warehouse)
        directories = (build, ROOT / "billing_fn", ROOT / "vault_fn")
        files = [path for each in directories for path in each.rglob("*") if path.is_file()]
        size = sum(file.stat().st_size for file in files)
        print(f"With {warehouse}, the layer and the functions are {size / 2**20:.0f} MB.")
        assert size < LAMBDA_LIMIT_BYTES
        abi_tags = {file.suffixes[-2] for file in build.rglob("*.cpython-*.so")}
        assert abi_tags == {".cpython-315-x86_64-linux-gnu"}
        pq.write_table(pa.Table.from_pylist([ROW]), export := tmp_path / "usage.parquet")
        command = [RUNTIME_PYTHON, "-ISB", "-c", USE_THE_LAYER, build / "CoreLayer/python"]
        assert subprocess.check_output([*command, warehouse, export], text=True) == "2026-11\n"
    finally:
        shutil.rmtree(build, ignore_errors=True)
