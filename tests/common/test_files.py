import contextlib
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter
from helpers import same

import phantom_market as pm
from phantom_market.common.numbers import read_numbers
from phantom_market.common.reading import decode
from phantom_market.common.tables import read_table
from phantom_market.common.times import read_times
from phantom_market.lab.evaluation.splits import file_split, sized_to_file
from phantom_market.lab.learners.resolve import resolve
from phantom_market.market.files.reading import as_columns, fingerprint, products_of, read_markets
from phantom_market.results.runs import claim_new_tag
from phantom_market.shop import policy_files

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


@pytest.mark.parametrize(
    ("data", "values"),
    [
        ("a;b\n1,250;0,5\n", [1.25]),
        ("a;b\n1,250;0.5\n", [1250]),
        ("a;b\n1.250;0,5\n", [1250]),
        ("a,b\n1.250,1\n", [1.25]),
        ("a\n0,4\n1,250\n", [0.4, 1.25]),
        ("a;b\n1,250;x\n1,250,000;y\n", [1250, 1_250_000]),
        ("a;b\n(3,5);x\n\u22122;x\n1 234,5 EUR;x\nCHF 1'000;x\n4-;x\n", [-3.5, -2, 1234.5, 1000, -4]),
    ],
)
def test_other_cells_settle_a_number(data, values):
    Path("t.csv").write_text(data)
    assert read_numbers(read_table("t.csv", "table", ["a", "b"]), "a").tolist() == values


@pytest.mark.parametrize(
    "cell",
    [
        "2026-01-31T14:05:00Z",
        "2026-01-31 14:05:00.000",
        "2026-01-31T15:05:00+01:00",
        "2026-01-31 09:05-0500",
        "1769868300",
        "1769868300000",
        "31.01.2026 14:05",
        "1/31/2026 2:05:00 PM",
        "31-Jan-2026 14:05",
        "Jan 31, 2026 14:05 UTC",
        "2026/01/31 14:05",
    ],
)
def test_times_in_every_usual_form(cell):
    Path("t.csv").write_text(f"ts;x\n{cell};1\n")
    seconds, are_dates = read_times(read_table("t.csv", "table", ["ts"]), "ts")
    assert (seconds.to_list(), are_dates) == ([1769868300], True)


def test_an_ambiguous_or_impossible_date_gets_a_message():
    Path("t.csv").write_text("ts,x\n01/02/2026,2026-02-30\n")
    table = read_table("t.csv", "table", ["ts"])
    for column, message in [("ts", "row 2, column ts: .* --date_order"), ("x", "is not a time")]:
        with pytest.raises(pm.InputError, match=message):
            read_times(table, column)
    assert read_times(table, "ts", "dmy")[0][0] - read_times(table, "ts", "mdy")[0][0] == 30 * 86_400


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


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_survive_the_plain_loader(protocol):
    data = {
        "a": (np.arange(6, dtype=">i4").reshape(2, 3).T, np.float32(1.5)),
        "b": [np.zeros(0), np.array(True)],
        "c": "x",
    }
    assert same(policy_files.loads(pickle.dumps(data, protocol)), data)


def test_a_made_up_tag_never_collides():
    Path("s.json").write_text("{}")
    with contextlib.ExitStack() as stack:
        assert [claim_new_tag(stack, Path(), "s").tag for _ in range(2)] == ["s-2", "s-3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "a=1",
        "x\n£5\n",
        "n\nMüller,0.93\n",
        "name,alpha\n€3,50,0.532\n",
        "n,p\n“Größe” ½,3\n",
        "a\n\x1b[2J\n",
        "# coding: cp1252\nCafé\n",
        "a,b\n" + "1,2\n" * 9999 + "é,3\n",
        "n\nO\u2019Brien\n",
        "商品,v\nЖилищ,3\n",
    ],
    ids=range(10),
)
def test_text_in_any_promised_encoding_comes_back_whole(text, encoding):
    data = text.encode(encoding, errors="replace")
    assert decode(data, "file") == data.decode(encoding)
