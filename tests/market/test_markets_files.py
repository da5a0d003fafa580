"""Markets files, however they were saved."""

import json
import os
import pickle
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter

import phantom_market as pm
from phantom_market.common.errors import RunFailed
from phantom_market.lab.evaluation.splits import file_split, sized_to_file
from phantom_market.lab.learners.resolve import resolve
from phantom_market.market.files.reading import as_columns, fingerprint, products_of, read_markets


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_full_disk_is_the_same_error_for_every_table(name):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(RunFailed, match=f"Cannot write {name}: File too large"):
            pm.simulate(sessions=500, out=name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not os.listdir()


def test_a_markets_table_may_have_remarks_but_no_misspelt_field(capsys):
    Path("m.csv").write_text("alpha,Remarks\n0.4,ask Finance\n")
    assert pm.load_markets("m.csv").alpha == pytest.approx([0.4])
    assert "Remarks" in capsys.readouterr().err
    Path("m.csv").write_text("alpha,recods\n0.4,sales\n")
    with pytest.raises(pm.InputError, match="Did you mean records"):
        pm.load_markets("m.csv")


CLEAN = "name,alpha,price_high,valuation_1,valuation_2\nCafé,0.25,1500.5,40.5,60\nb,,200,45,55.25\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "decimal commas": EUROPEAN.encode(),
    "thousands": EUROPEAN.replace("1500,5", "1.500,50 €").encode(),
    "quoted thousands": CLEAN.replace("1500.5", '"$1,500.50"').encode(),
    "percent": CLEAN.replace("0.25", "25%").encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "letter case": CLEAN.replace("name,alpha,price_high,valuation_1", "Name, ALPHA ,Price High,Valuation 1").encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n").encode(),
    "title": ("Our markets, spring 2026\n\n" + CLEAN).encode(),
    "totals": (CLEAN + "Total,0.25,1700.5,85.5,115.25\n").encode(),
    "fenced": f"```csv\n{CLEAN}```\n".encode(),
    "excel hint": ("sep=;\n" + EUROPEAN).encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
    "json": json.dumps(
        [
            {"name": "Café", "alpha": 0.25, "price_high": 1500.5, "valuation": [40.5, 60]},
            {"name": "b", "price_high": 200, "valuation": [45, 55.25]},
        ]
    ).encode("utf-16"),
}


def markets_in(data):
    Path("m.csv").write_bytes(data.encode() if isinstance(data, str) else data)
    return read_markets("m.csv")


@pytest.mark.parametrize("form", SAVED)
def test_a_markets_table_reads_the_same_however_it_was_saved(form):
    entries = markets_in(SAVED[form])
    assert [entry.name for entry in entries] == ["Café", "b"]
    assert entries[0].fields == {"alpha": 0.25, "price_high": 1500.5, "valuation": (40.5, 60)}
    assert fingerprint(entries) == fingerprint(markets_in(CLEAN))


def test_a_workbook_reads_the_same():
    with xlsxwriter.Workbook("m.xlsx") as book:
        book.add_worksheet().write(0, 0, "Notes")
        sheet = book.add_worksheet()
        for row, cells in [
            (0, ["A title"]),
            (2, CLEAN.split()[0].split(",")),
            (3, ["Café", 0.25, 1500.5, 40.5, 60]),
            (4, ["b", None, 200, 45, 55.25]),
        ]:
            sheet.write_row(row, 0, cells)
    assert fingerprint(read_markets("m.xlsx")) == fingerprint(markets_in(CLEAN))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("Title\n\nalpha,valuation\n0.1,40\n\n0.2,lots\n", "row 6, column valuation: 'lots' is not a number"),
        ("alpha\n0.1\n7\n", "row 3, column alpha is 7"),
        ("alpha\nnan\n", "row 2, column alpha"),
        ("name;price_high\na;1,250\n", "'1,250' is ambiguous: it could mean 1.25 or 1250"),
        ("name;price_high\na;1.250\n", "ambiguous"),
        ("alpha,valuation\n0,4,50\n", "row 2: '50' is in column 3"),
        ("aplha\n0.1\n", "Did you mean alpha"),
        ("alpha,Alpha\n0.1,0.2\n", "two columns"),
        ("valuation_1,valuation_2\n,5\n", "valuation_1 is blank"),
        ("alpha\n", "no rows"),
        ("", "empty"),
        ('{"format": 2, "markets": []}', "format 2"),
        ('[{"name": "x", "valuaton": 3}]', "market 1: .*Did you mean valuation"),
        ('[{"products": ["a"], "valuation": [1, 2]}]', "must agree"),
        ('{"markets": [', "not whole"),
    ],
)
def test_a_bad_markets_file_names_the_cause(data, message):
    with pytest.raises(pm.InputError, match=message):
        markets_in(data)


def test_markets_with_fewer_products_are_filled_with_unvisited_ones():
    entries = markets_in('[{"valuation": [40, 60]}, {"valuation": [1, 2, 3]}, {}]')
    np.testing.assert_allclose(
        as_columns(entries, {}, products_of(entries))["popularity"], [[0.5, 0.5, 0], [1 / 3] * 3, [1 / 3] * 3]
    )


def test_a_files_splits_share_no_market_and_jitter_follows_the_fit():
    fit = {"log_valuation_se": [0.2], "log_valuation_cv_se": [0.1], "valuation_cv_correlation": [-0.9]}
    entries = markets_in(json.dumps([{"name": i, "valuation": [50], "fit": fit} for i in range(20)]))
    config = sized_to_file(resolve(asked := {"markets": "m.csv", "jitter": 1, "n_markets": 5000}), entries, asked)
    train, validation, heldout = (file_split(config, entries, split) for split in ("train", "validation", "heldout"))
    assert sorted(map(int, [*set(train.names), *validation.names, *heldout.names])) == list(range(20))
    assert (heldout.columns["valuation"] == 50).all()
    logs = np.log([train.columns["valuation"][:, 0], train.columns["valuation_cv"][:, 0]])
    assert [*logs.std(axis=1), np.corrcoef(logs)[0, 1]] == pytest.approx([0.2, 0.1, -0.9], rel=0.05)
    assert (
        "none was held out"
        in file_split(sized_to_file(resolve({"markets": "m.csv"}), entries[:2], {}), entries[:2], "heldout").label
    )


class Payload:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps({"format": 1, "params": {"x": Payload()}, "config": {}}), "mkdir, but only built-in"),
        (pickle.dumps({"format": 1, "params": {"x": np.array([{}])}, "config": {}}), "an array of type object"),
        (pickle.dumps({"format": 1, "params": {"x": np.zeros(99)}, "config": {}})[:200], "cut short"),
        (pickle.dumps([1, 2]), "not of a run"),
        (pickle.dumps({"format": 2}), "format 2"),
        (
            pickle.dumps({"format": 1, "params": {}, "config": {"n_products": 3}, "observation_version": 1}),
            "do not fit",
        ),
        (b"", "cut short"),
    ],
)
def test_only_a_whole_plain_pickle_loads(data, message):
    Path("p.pkl").write_bytes(data)
    with pytest.raises(pm.InputError, match=message):
        pm.load_policy("p.pkl")
    assert not Path("it ran").exists()
