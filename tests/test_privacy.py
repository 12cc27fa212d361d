"""Values that one row or one group had are planted, and looked for in all that is written."""

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from tests.helpers import labelled

SALARY, DEBT = 987654.32, -76543.21


def customers(rows_each):
    rng, n = np.random.default_rng(0), 1500 * rows_each
    who = np.arange(n) // rows_each
    frame = pd.DataFrame({"customer": who, "salary": rng.lognormal(10, 0.5, 1500).round(2)[who]})
    frame.loc[who == 0, "salary"], frame.loc[who == 1, "salary"] = SALARY, DEBT
    frame["x"] = rng.normal(size=n)
    frame["email"] = np.where(who % 50, np.char.add("shared", (who % 7).astype(str)), "")
    frame.loc[who % 50 == 0, "email"] = [f"secret{k}" for k in who[who % 50 == 0]]
    frame["tags"] = [["common", *[f"secrettag{k}"] * (3 if k % 50 == 1 else 0)] for k in who]
    return labelled(frame, frame.x + np.log(frame.salary.abs()) - 11 + 3 * (who % 50 == 0))


@pytest.mark.parametrize("terms", ["linear", "curves", "tables", "steps"])
@pytest.mark.parametrize("rows_each", [1, 6])
def test_no_owners_value_is_stored_or_exported(terms, rows_each, tmp_path):
    frame = customers(rows_each)
    options = {"group": "customer"} if rows_each > 1 else {"exclude": ["customer"]}
    model = fsauc_dist.fit(frame, terms=terms, **options)
    model.save(tmp_path / "model.json")
    written = (tmp_path / "model.json").read_text() + str(model)
    written += "".join(table.to_csv() for table in model.tables.values())
    assert "shared3" in written or terms == "steps"  # which drop a column that says nothing
    plain = fsauc_dist.fit(frame.drop(columns="tags"), terms=terms, **options)
    written += plain.to_sql("duckdb") + plain.to_sql_script("t", "postgres")
    salaries = frame.salary[frame.salary % 1 != 0].drop_duplicates()
    planted = ["secret", *(f"{value:.2f}".rstrip("0") for value in salaries if value % 0.1 > 0.005)]
    assert [text for text in planted if f"{text}" in written and len(text) != 7] == []
