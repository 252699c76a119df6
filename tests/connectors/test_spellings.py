import gzip
import logging
import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hdda_connectors.files import text_files
from hdda_connectors.formats.json import MessageDecoder
from hdda_stream.engine.reading import Reading
from hdda_stream.errors import InputError
from hdda_stream.features import limits
from tests.connectors.helpers_for_files import plain, read, resume, saved

EVENTS = [
    {"entity": "007", "label": 1, "x": {"amount": 1234.5, "city=Zürich": 1}},
    {"entity": "NA", "label": -1, "x": {"amount": 2}},
    {"entity": "1e5", "x": {"city=Bern": 1}},
]
CLEAN = "entity,label,amount,city\n007,1,1234.5,Zürich\nNA,0,2,\n1e5,,,Bern\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.rstrip(), {}),
        (CLEAN.replace("\n", "\r\n\r\n  \r\n,,,\r\n"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", "~"), {"delimiter": "~"}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("Bern", "Bern,,"), {}),
        (CLEAN.replace("entity,label", " Entity,LABEL "), {}),
        (CLEAN.replace("ü", "u\u0308"), {}),
        ("Fraud export, March\n\n" + CLEAN, {}),
        ("Fraud export,,,\n,,,\n" + CLEAN, {}),
        ("Entity,ACME\nPages,1\n" + CLEAN, {}),
        ("sep=;\n" + SEMICOLONS, {}),
        (",entity,label,amount,city\n0,007,1,1234.5,Zürich\n1,NA,0,2,\n2,1e5,,,Bern\n", {}),
        ("entity,label,amount,city\n007,YES,1.2345E3,Zürich\nNA,no,+2,NA\n1e5,NA,null,Bern", {}),
        ("entity,label,amount,city\n007,True,1234.5,Zürich\nNA,-1.0,2.,null\n1e5,,NaN,Bern", {}),
        (SEMICOLONS.replace(".", ","), {}),
        (CLEAN.replace("1234.5", '"1234,5"'), {}),
        (SEMICOLONS.replace("1234.5", "1.234,5"), {"thousands": "."}),
        (SEMICOLONS.replace("1234.5", "1\u00a0234,5"), {"thousands": " ", "decimal": ","}),
        (CLEAN.replace("1234.5", '"1,234.5"'), {"thousands": ","}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode("cp1252"), mtime=0), {"encoding": "cp1252"}),
    ],
)
def test_a_csv_as_people_save_it(content, options, tmp_path):
    assert read(saved(tmp_path / "a.csv", content), **options) == EVENTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "a.csv, line 2: the text is not UTF-8.*--encoding"),
        ("a.csv", CLEAN.encode("utf-16"), "--encoding utf-16"),
        (
            "a.csv",
            'entity,a\n"x\ny",1\nb,2\nb,3\nc,many',
            'line 6: "many" is not a number.*--category',
        ),
        ("a.csv", "entity;a\nx;1,234\ny;2", "could mark decimals or thousands"),
        ("a.csv", 'entity,a\nx,"1,234.5"', "line 2.*--thousands"),
        ("a.csv", "entity,a\nx,1\ny,-inf", 'line 3: feature "a" is infinite'),
        ("a.csv", "entity,a\nx,1e999", 'line 2: feature "a" is infinite'),
        ("a.csv", "entity,a\nx,1\ny", "line 3: the row has 1 fields"),
        ("a.csv", "entity,a\nx,1\ny,1,2", "line 3: the row has 3 fields"),
        ("a.csv", 'entity,a\nx,1\ny,"1\nz,2', "line 3: a quote opens"),
        ("a.csv", "entity,a\n,1", "line 2: the entity field"),
        ("a.csv", "entity,label\nx,maybe", 'line 2: label "maybe".*--positive'),
        ("a.csv", "entity,label\nx,2", 'line 2: label "2"'),
        ("a.csv", "entity,weight\nx,-1", 'line 2: weight "-1"'),
        ("a.csv", "entity,weight\nx,NaN", 'line 2: weight "NaN"'),
        ("a.csv", "entity,time\nx,01/02/2024 10:00", "day or the month.*%d/%m/%Y %H:%M"),
        ("a.csv", "entity,time\nx,45322.5", "--time-format excel"),
        ("a.csv", "entity,a\nx,#DIV/0!\ny,1", 'line 2: "#DIV/0!" is not a number'),
        ("a.csv", "entity,a\n" + "x,1\n" * 30 + "x,word\n" * 300, 'line 32: "word" is not'),
        ("a.json", '[{"entity": "a"}, {"entity": "b", "label": 2}]', "record 2: label"),
        ("a.csv", "entity,time\nx,2024-02-30", "line 2: time"),
        ("a.csv", "entity,time\nx,1e300", "line 2: time.*outside"),
        ("a.csv", "entity,a,a\nx,1,2", "more than one column named a"),
        ("a.csv", "1,0.5\n0,0.25", "no header"),
        ("a.csv", "entity~a\nx~1", "--delimiter"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be read"),
        ("a.xlsx", b"PK\x03\x04...", "spreadsheet"),
        ("a.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
        ("a.jsonl", '{"entity": "a"}\n{"entity": "b",}', "line 2: the JSON is not valid"),
        ("a.jsonl", '{"entity": "a"}\n{"a": 1}', "line 2: the entity field"),
        ("a.jsonl", '{"entity": "a", "x": -Infinity}', 'feature "x" is infinite'),
        ("a.jsonl", '{"entity": "a", "weight": NaN}', 'weight "NaN"'),
        ("a.jsonl", '{"entity": "a", "label": {"v": 1}}', "--label label.value"),
        ("a.jsonl", '{"entity": "a", "features.a": 1, "FEATURES.a": 2}', "two different values"),
        ("a.jsonl", '{"entity": "a", "entity": "b"}', "there twice"),
        ("a.jsonl", '{"entity": "a", "x": ' + "[" * 10**5, "nested past"),
        ("a.jsonl", '{"entity": "a", "' + "x" * 10**5 + '": 1}', "a name is over"),
        ("a.json", '[{"entity": "a"},', "cut short"),
        ("a.svm", "1 1:1\n1 2:1 2:1", "line 2: index 2 is there twice"),
        ("a.svm", "1 -1:1", '"-1:1" is not index:value'),
        ("a.svm", "1 9223372036854775808:1", "is not index:value"),
        ("a.svm", "1 3:1x", 'the value "1x" of feature 3'),
        ("a.svm", "1 3:0.1\0\0\0", "of feature 3 is not a number"),
        ("a.svm", "1 3: 4:1", '"3:" is not index:value'),
        ("a.svm", "1 3:inf", 'feature "3" is infinite'),
        ("a.svm", "1,0 3:1", 'label "1,0" is several'),
        ("a.vw", "1 a|x\n1 |x", "line 2: a tag is the entity"),
        ("a.vw", "1 x:2", "no \\|"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(name, content, message, tmp_path):
    with pytest.raises(InputError, match=f"(?s){message}"):
        read(saved(tmp_path / name, content))


@pytest.mark.parametrize(
    ("text", "meant", "pattern"),
    [
        ("2024-01-31", "2024-01-31T00:00", None),
        ("2024-01-31 10:30:15.25", "2024-01-31T10:30:15.25", None),
        ("2024-01-31T10:30:15.123456789Z", "2024-01-31T10:30:15.123456", None),
        ("2024-01-31T11:30:00+01:00", "2024-01-31T10:30", None),
        ("2024-01-31 10:30:00 UTC", "2024-01-31T10:30", None),
        ("2024/1/31 9:30", "2024-01-31T09:30", None),
        ("31.01.2024 10:30", "2024-01-31T10:30", None),
        ("1/31/2024 1:30 PM", "2024-01-31T13:30", None),
        ("31 Jan 2024", "2024-01-31T00:00", None),
        ("20240131", "2024-01-31T00:00", None),
        ("1706697000", "2024-01-31T10:30", None),
        ("1706697000.5", "2024-01-31T10:30:00.5", None),
        ("1706697000123", "2024-01-31T10:30:00.123", None),
        ("1706697000000000000", "2024-01-31T10:30", None),
        ("01/02/2024", "2024-02-01T00:00", "%d/%m/%Y"),
        ("45322.5", "2024-01-31T12:00", "excel"),
        ("1000", "1970-01-01T00:00:01", "ms"),
    ],
)
def test_times(text, meant, pattern, tmp_path):
    expected = round(datetime.fromisoformat(meant + "Z").timestamp() * 10**6)
    for rest in ("", "\nb,"):
        path = saved(tmp_path / "a.csv", f"entity,time\na,{text}{rest}")
        assert read(path, time_format=pattern)[0]["time"] == expected


def test_one_date_settles_the_order_of_day_and_month_for_later_files(tmp_path):
    first = saved(tmp_path / "1.csv", "entity,time\na,02/01/1970\na,13/01/1970")
    events, _, position = resume(first)
    events += read(saved(tmp_path / "2.csv", "entity,time\na,01/02/1970"), position=position)
    assert [event["time"] // 86_400_000_000 for event in events] == [1, 12, 31]


def test_a_column_may_gain_decimals_or_its_first_value_late(tmp_path):
    content = "entity,n,late\n" + "a,1,\n" * 100_000 + "a,1.5,x\na,2,3\n"
    events = read(saved(tmp_path / "a.csv", content))[-2:]
    assert [e["x"] for e in events] == [{"n": 1.5, "late=x": 1}, {"n": 2, "late=3": 1}]


def test_doubtful_columns_and_rows_get_a_warning(tmp_path, caplog, monkeypatch):
    events = read(saved(tmp_path / "a.csv", "entity,kids\na,1\nb,3+\nTotal,4"))
    assert [event["x"] for event in events] == [{"kids=1": 1}, {"kids=3+": 1}, {"kids=4": 1}]
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 64)
    read(saved(tmp_path / "a.jsonl", '{"entity": 1, "n": 1}\n' * 9 + '{"entity": 1, "n": "x"}'))
    for warning in ("kids looks like numbers", "looks like totals", "n turns from numbers to text"):
        assert warning in caplog.text


def test_a_value_is_not_taken_for_the_header(tmp_path):
    path = saved(tmp_path / "a.csv", "kind,n\nshirt,1\nlabel,2\nhat,3")
    assert len(read(path, no_entity=True)) == 3


def test_svmlight(tmp_path):
    content = "# c\n+1 qid:3 7:3e-06\t0:1 # c\r\n\n-1 1099511627776:-.5 2:nan#c\n 5:0\n0\n"
    assert read(saved(tmp_path / "data", content)) == [
        {"label": 1, "x": {0: 1, 7: 3e-06}},
        {"label": -1, "x": {2**40: -0.5}},
        {"x": {5: 0}},
        {"label": -1, "x": {}},
    ]
    assert read(tmp_path / "data", drop=("7",))[0]["x"] == {0: 1}


def test_vowpal_wabbit(tmp_path):
    content = "1 2.5 u1|a x y:2 x |b:0.5 z:3 os:ios | label\n 'u2 |a x\n-1 1 0.3 u3|\n"
    x = {"a.x": 2, "a.y": 2, "b.z": 1.5, "b.os=ios": 1, "label": 1}
    assert read(saved(tmp_path / "data", content)) == [
        {"entity": "u1", "label": 1, "weight": 2.5, "x": x},
        {"entity": "u2", "x": {"a.x": 1}},
        {"entity": "u3", "label": -1, "weight": 1, "x": {}},
    ]
    assert read(saved(tmp_path / "a.vw", "1 | a")) == [{"label": 1, "x": {"a": 1}}]


def test_json_ids_stay_exact(tmp_path):
    ids = ["12345678901234567891", "12345678901234567892", "7.0", '"7.0"', '"007"']
    path = saved(tmp_path / "a.jsonl", "\n".join(f'{{"entity": {entity}}}' for entity in ids))
    assert [event["entity"] for event in read(path)] == [*ids[:2], "7", "7.0", "007"]


def test_messages_fall_back_on_their_key_and_time():
    messages = [b"{", b'{"label": 0}', b'{"entity": "b", "time": 1}', b"{}", b'{"\xff": 1}', b""]
    keys = [None, b"a", b"no", None, b"c", b"d"]
    events, positions, faults = MessageDecoder(Reading()).decode(messages, keys, np.arange(6))
    assert plain(events) == [
        {"entity": "a", "time": 1, "label": -1},
        {"entity": "b", "time": 10**6, "x": {}},
    ]
    assert (positions.tolist(), sorted(faults), events.locate(0)) == (
        [1, 2],
        [0, 3, 4, 5],
        "message 2",
    )
    labels = MessageDecoder(Reading(), labels_only=True)
    events, _, faults = labels.decode([b'{"entity": 1, "label": 1, "by": "x"}', b'{"entity": 1}'])
    assert (plain(events), list(faults)) == ([{"entity": "1", "label": 1}], [1])
    assert not len(labels.decode([]).events)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.svm"])
def test_an_endless_record_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 2**19)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 2**16)
    start = {"a.csv": 'entity,a\nb,"', "a.jsonl": '{"entity": 1}\n{"', "a.svm": "1 1:1\n1 "}[name]
    with pytest.raises(InputError, match="line 2: the record is over the limit"):
        read(saved(tmp_path / name, start + "x" * 2**21))


def test_a_mistyped_column_option_is_refused(tmp_path):
    with pytest.raises(InputError, match='--drop "cty" matches no column'):
        read(saved(tmp_path / "a.csv", CLEAN), drop=("cty",))


def test_the_log_says_how_the_input_was_understood(tmp_path, caplog):
    count = range(30)
    columns = {
        "user": [f"u{i}" for i in count],
        "label": [i % 2 for i in count],
        "banned": [4 - 2 * (i % 2) for i in count],
        "n": [i // 3 for i in count],
        "uuid": [f"x{i}" for i in count],
        "price": [f"${i}" for i in count],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with caplog.at_level(logging.INFO):
        read(tmp_path / "a.parquet", entity="user")
    for line in (
        'has entity "user", label\\.',
        "Numbers: banned, n",
        "Categories: uuid, price",
        ": banned copies the label",
        ": uuid is a category that differs in every row",
        ": price looks like numbers",
    ):
        assert re.search(line, caplog.text)
    read(tmp_path / "a.parquet", entity="user", label="")
    assert "no label" in caplog.text


def test_two_halves_of_a_message_are_both_bad_and_harm_no_neighbour():
    whole, decoder = '{"entity":"é","é":12.5,"b":true}'.encode(), MessageDecoder(Reading())
    for cut in range(1, len(whole)):
        halves = {1: whole[:cut], 2: whole[cut:]}
        events, positions, faults = decoder.decode([whole, *halves.values(), whole])
        assert positions.tolist() == [0, 3]
        assert faults == {i: decoder.decode([half]).faults[0] for i, half in halves.items()}
        assert list(events.rows.dicts()) == [{"é": 12.5, "b": 1.0}] * 2
