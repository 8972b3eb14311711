"""What makes a model's evaluation a document to sign: which model it is, how it works, and its limits."""

import hashlib
from dataclasses import replace

from metricfit._errors import listed, quote
from metricfit._features.rows import Rows
from metricfit._io.schema import Schema
from metricfit._model.file import ModelFile, model_info
from metricfit._model.predictor import partial_dependence, permutation_importance
from metricfit._report.content import Content, SignOff
from metricfit._report.sentences import meaning
from metricfit._report.spelling import Result, count, counted
from metricfit._results import InfoResult
from metricfit.metrics._measure import parse_measure

_MAIN_EFFECTS = 6
_NOT_LOADED = "None was loaded. The SHA-256 is that of the file which saving this model writes."


def describe_model(content: Content, model: ModelFile, schema: Schema, rows: Rows | None) -> None:
    """Add the model to the content of its evaluation. `rows` are a sample of those that `schema` read."""
    assert rows is not None
    predictor, info, people = model.predictor, model_info(model), schema.roles.remember
    name, sha256 = model.loaded or (_NOT_LOADED, hashlib.sha256(model.to_bytes()).hexdigest())
    facts = _facts(content, info, schema) | {"Model file": name, "SHA-256": sha256}
    limits = _limits(content.result, model, info)
    trained = info["summary"] | {"threshold": content.result["threshold"]}
    content.sign_off = SignOff(sha256, facts, _constraints(info, schema), limits, people, trained)
    if card := trained.get("card"):
        for item in card["items"]:
            if any(name in people for name in item["columns"]):
                item["condition"] = f"(a condition on {listed(item['columns'])}, withheld as it names people)"
        return
    sizes = predictor.importances or permutation_importance(predictor, rows, 0)
    content.columns = list(sizes.items())
    shown = replace(predictor, importances={name: sizes[name] for name in sizes if name not in people})
    content.effects = partial_dependence(shown, rows)[:_MAIN_EFFECTS]


def _facts(content: Content, info: InfoResult, schema: Schema) -> dict[str, str]:
    result, trained = content.result, info["summary"]
    threshold = (
        f"A row is flagged if its score is above {result['threshold']:.6g} ({result['threshold_rule']})."
    )
    if "card" in trained and not info["ranks_by_amount"]:
        threshold += f" That is a score of {result['threshold'] // 1 + 1:g} or more."
    if result["threshold"] != info["threshold"]:
        threshold += f" This is not the threshold of the model file, which is {info['threshold']:.6g}."
    elif info["adjusted"]:
        threshold += " It was adjusted after training."
    if amount := info["ranks_by_amount"]:
        threshold += f" The score is the probability times {quote(amount)}."
    left_out = f" Another {count(result['left_out'])} were left out, having been trained on."
    return {
        "Target": f"Whether {quote(schema.roles.target)} is {quote(result['positive_label'])}.",
        "Trained for": f"{trained['metric']}. {meaning(parse_measure(trained['metric']))}.",
        "Threshold": threshold,
        "Training data": f"{_size(trained)} Held out: {trained['held_out']['method']}.",
        "Test data": f"{content.source}: {_size(result)}{left_out if result['left_out'] else ''}",
        "Model": f"{'; '.join(info['parts'])}. Written by {info['written_by']}.",
    }


def _size(result: Result) -> str:
    return f"{counted(result['rows'], 'row')}, {count(result['positives'])} of them positive."


def _constraints(info: InfoResult, schema: Schema) -> list[str]:
    sentences = [
        f"Raising {quote(name)} never {'lowers' if way == 'up' else 'raises'} the score."
        for name, way in info["monotone"].items()
    ] or ["No column is bound to move the score in one direction only."]
    if unused := [each["column"] for each in info["reading"] if each["kind"] == "left out"]:
        sentences.append(f"The model does not read {listed(unused, 30)}.")
    if info["holds_training_rows"]:
        sentences.append("The model file holds training rows, so it is personal data if they are.")
    if schema.roles.remember:
        sentences.append(f"The model file is personal data: it learned {listed(schema.roles.remember)}.")
    return sentences


def _limits(result: Result, model: ModelFile, info: InfoResult) -> list[str]:
    segments, periods = result.get("segments"), result["periods"]
    limits = {
        "The figures hold for rows like these. They can change with the population, with how a column is "
        "recorded, or once people act on the scores.": True,
        "The model shows what goes with the label, and not what causes it. A column that it does not read "
        "can still act through others.": True,
        "The labels were taken to be right.": "corrected" not in result,
        "No segments were compared (--by), so nothing here says how groups are treated.": not segments,
        "No periods were compared (--time), so nothing here says whether the figures last.": not periods,
        "This model file keeps no trace of its training rows. Any that are among these make the figures "
        "too good.": model.trained is None,
    }
    warnings = [f"Training warned: {f['message']}" for f in info["findings"] if f["level"] == "warning"]
    return warnings + [limit for limit, holds in limits.items() if holds]
