import pytest
from cellhost_textkit.csv_summary import CsvSummary

from cellhost import CallError

ROWS = "pen,1300\nink,12.5\npad,-7\n"
CLEAN = f"item,price\n{ROWS}"


@pytest.fixture
def summarise(tmp_path):
    def summarise(text, **options):
        (tmp_path / "t.csv").write_text(text)
        return CsvSummary().execute("summarise", tmp_path / "t.csv", **options)

    return summarise


def figures(summary):
    price = summary["columns"][1]
    return summary["rows"], price["min"], price["max"], price["mean"]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN, None),
        ("item;price\npen;1.300\nink;12,5\npad;-7\n", None),
        ("item;price\npen;1\u00a0300 €\nink;12,50 €\npad;\u22127 €\n", None),
        ('item,price\npen,"$1,300.00"\nink,$12.50\npad,($7.00)\n', None),
        ("item\tprice\npen\t1'300\nink\t\uff11\uff12\uff0e\uff15\npad\t7-\n", None),
        (f"Prices\n\n{CLEAN}", "line 1 (above the table: 'Prices')"),
        (f"Prices,\nMarch,\n{CLEAN}", "line 1, 2 (above"),
        ("sep=;\nPrices, all shops\nitem;price\npen;1300\nink;12,5\npad;-7\n", "line 1, 2 (above"),
        (f"{CLEAN}Total,1305.5\n", "line 5 (a total: 'Total')"),
        (f"{CLEAN}\nGrand total:,1305.5\nAverage,435.17\n", "line 6, 7 (a total"),
        ("item,price\npen,1300\nink,12.5\nInk Total,1312.5\npad,-7\nSubtotal,-7\nTOTAL,1305.5\n", "line 4, 6, 7"),
        (f"{CLEAN}\nSource: the shop\n", "line 6 (below the table"),
        (f"{CLEAN}Total,1305.5\nSource: the shop, 2024\n", "line 6 (below the table"),
        (f"{CLEAN}합계,1305.5\n", "line 5 (a total"),
        ("item,price\npen,1300\nitem,price\nink,12.5\npad,-7\n", "line 3 (repeats the header"),
    ],
)
def test_the_figures_are_those_of_the_clean_file(summarise, text, note):
    summary = summarise(text)

    assert figures(summary) == (3, -7, 1300, pytest.approx(1305.5 / 3))
    assert note in summary["notes"][0] if note else "notes" not in summary


@pytest.mark.parametrize(
    ("text", "words", "options", "expected"),
    [
        (
            "item;price\npen;1.300\nink;12\n",
            "1.3 with a decimal point and 1300",
            {"decimal": ","},
            (2, 12, 1300),
        ),
        ('item,price\npen,"1,300"\n', "Set `decimal`", {"decimal": "."}, (1, 1300, 1300)),
        (f"{CLEAN}Total,9000\n", "`leave_out` to [5] if it is a total", {"leave_out": [5]}, (3, -7, 1300)),
        (f"{CLEAN}Total,9000\n", "or to [] if it is data", {"leave_out": []}, (4, -7, 9000)),
        (f"{CLEAN},1305.5\n", "Line 5 may be a total", {"leave_out": [5]}, (3, -7, 1300)),
        (f"{CLEAN}Ukupno,1305.5\n", "Line 5 may be a total", {"leave_out": [5]}, (3, -7, 1300)),
        (f"{CLEAN}All,1306\n", "Line 5 may be a total", {"leave_out": [5]}, (3, -7, 1300)),
        (f"{CLEAN}All,1305.5\nSource: us,\n", "Line 5 may be a total", {"leave_out": [5, 6]}, (3, -7, 1300)),
        (f"item,price\nAll shops,1305.5\n{ROWS}", "Line 2 may be a total", {"leave_out": [2]}, (3, -7, 1300)),
        (f"{CLEAN}Total with tax,1553.5\n", "`leave_out` to [5] if", {"leave_out": [5]}, (3, -7, 1300)),
        (f"{CLEAN}Average,435.17\nMax,1300\n", "`leave_out` to [5, 6] if", {"leave_out": [5, 6]}, (3, -7, 1300)),
        (f"Shop,North\n{CLEAN}", "Set `skip_lines` to 1", {"skip_lines": 1}, (3, -7, 1300)),
        (f"item,price\n-,EUR\n{ROWS}", "`leave_out` to [2] if it holds units", {"leave_out": [2]}, (3, -7, 1300)),
        (ROWS, "Set `header` to false", {"header": False}, (3, -7, 1300)),
    ],
)
def test_an_ambiguous_file_is_refused_with_a_remedy_that_works(summarise, text, words, options, expected):
    with pytest.raises(CallError) as refusal:
        summarise(text)

    assert words in str(refusal.value)
    assert figures(summarise(text, **options))[:3] == expected


@pytest.mark.parametrize(
    ("text", "note", "kind"),
    [
        ("kg;price\n12,5;1.300\n", "1.300 was read as 1300", "number"),
        ("item,price\npen,1.300\n", "1.300 was read as 1.3", "number"),
        (f"{CLEAN}box,N/A\n", "'N/A' counted as blank", "number"),
        (f"{CLEAN}box,#DIV/0!\n", "is text because of '#DIV/0!'", "text"),
        ("item,price\npen,$1\nink,€2\n", "units or decimal marks differ", "text"),
        ("item,region\npen,north\nink,North\n", "'north', 'North' count as distinct", "text"),
    ],
)
def test_a_note_tells_of_each_guess_and_gap(summarise, text, note, kind):
    summary = summarise(text)

    assert note in summary["notes"][0]
    assert summary["columns"][1]["type"] == kind


def test_data_that_only_mentions_a_total_is_kept(summarise):
    summary = summarise("film,year\nTotal Recall,1990\nAlien,1979\nHeat,1995\n")

    assert (figures(summary)[:3], "notes" in summary) == ((3, 1979, 1995), False)
