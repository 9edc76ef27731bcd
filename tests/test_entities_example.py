"""Runs the example that exports one SavedModel from strings to entities."""

import re

from examples import entities
from tests.layers.test_serving import query_server


def test_export_returns_entities_in_server_without_keras_tok(tmp_path, capsys):
    entities.main([str(tmp_path)])
    assert re.findall(r"(?m)^  (.*) \(", capsys.readouterr().out) == [
        "LOC [3:12] São Paulo",
        "PER [21:34] Ada  Lovelace",
        "PER [0:3] Zoë",
        "LOC [9:15] Lisbon",
    ]

    (response,) = query_server(
        (tmp_path, {"serving_default": {"text": ["Grace left New Delhi", ""]}})
    )
    outputs = response["serving_default"]
    assert min(outputs.pop("score")[0]) > 0.5
    assert outputs == {
        "text": [["Grace", "New Delhi"], ["", ""]],
        "label": [["PER", "LOC"], ["", ""]],
        "start": [[0, 11], [0, 0]],
        "end": [[5, 20], [0, 0]],
        "lengths": [2, 0],
    }
