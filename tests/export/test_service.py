"""The example service, started and called."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from benchmarks.service import serving
from tests.tables import everything, linear


def test_it_scores_rows_and_says_what_is_wrong_with_a_request(tmp_path):
    model, rows = linear(everything(600), output=tmp_path / "m.mfit"), everything(5, 1)
    records = json.loads(rows.to_json(orient="records", date_format="iso"))

    def call(body=None, path="/score"):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    with serving(tmp_path / "m.mfit") as port:
        assert call(path="/health")[1]["status"] == "ok"
        answers = [call(json.dumps(row))[1] for row in records]
        assert [own["score"] for own in answers] == pytest.approx(model.decision_function(rows))
        assert [own["prediction"] for own in answers] == model.predict(rows).tolist()
        for body, status, words in (
            ("{", 400, "not JSON"),
            ("[" * 50_000, 400, "not JSON"),
            ("[1]", 400, "one JSON object"),
            ('{"amount": 3}', 422, '"till"'),
            (" " * 65_000, 413, "64,000 bytes"),
            (iter([b" " * 33_000] * 2), 413, "64,000 bytes"),
        ):
            code, answer = call(body)
            assert code == status and words in answer["error"]
        assert call(json.dumps(records[0])) == (200, answers[0])
