"""`batch` takes a data frame's rows."""

import pyarrow
import pytest

from scorer import Client, ScorerError
from tests.support.stand_in import StandIn

COLUMNS = {"review": ["Crisp.", None, "Soggy."], "stars": [5, 3, 1]}
ROWS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]

pytestmark = pytest.mark.sweep


def sent(items, **defaults):
    with StandIn() as service, Client(service.url) as client:
        assert len(client.batch(items, **defaults)) == len(service.scored)
        return service.scored


@pytest.fixture(params=["pyarrow", "pandas", "polars"])
def frame_of(request):
    if request.param == "pyarrow":
        return pyarrow.table
    return pytest.importorskip(request.param).DataFrame


def test_with_a_task_each_row_is_an_input(frame_of):
    assert sent(frame_of(COLUMNS), task="taste") == [{"input": row} for row in ROWS]


def test_without_one_the_columns_are_fields(frame_of):
    frame = frame_of({"prompt": ["Ice is", "Fire is"], "separator": [None, " "]})
    expected = [{"prompt": "Ice is"}, {"prompt": "Fire is", "separator": " "}]
    assert sent(frame, candidates=["hot", "cold"]) == expected


def test_the_dates_and_gaps_of_pandas_are_sent():
    pandas = pytest.importorskip("pandas")
    columns = {"day": pandas.to_datetime(["2020-02-03", None]), 7: pandas.array([None, 4], "Int64")}
    first, second = sent(pandas.DataFrame(columns, index=["b", "a"]), task="taste")
    assert first["input"] == {"day": "2020-02-03T00:00:00", "7": None}
    assert second["input"] == {"day": None, "7": 4}


def test_columns_in_a_dict_are_refused():
    with pytest.raises(ScorerError, match="list of requests, or a data frame"):
        sent(COLUMNS, task="taste")
