"""Reading tables, numbers, times and text, and writing files."""

import contextlib
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import same

import phantom_market as pm
from phantom_market.common.numbers import read_numbers
from phantom_market.common.reading import decode
from phantom_market.common.tables import read_table
from phantom_market.common.times import read_times
from phantom_market.results.runs import claim_new_tag
from phantom_market.shop import policy_files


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
        "a=1\nb=2\n",
        "x\n£5\n",
        "n\nMüller,0.93\n",
        "name,alpha\n€3,50,0.532\n",
        "n,p\n“Größe” ½,3\n",
        "name\n\x1b[2J\n" + "a row\n" * 20,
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
