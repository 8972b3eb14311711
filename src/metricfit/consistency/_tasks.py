"""The tasks, and the ways (strategies) in which a margin loss is applied to each."""

from metricfit._errors import InputError, check_choice, quote

# Task: its strategies, each with its name in a sentence.
TASKS: dict[str, dict[str | None, str]] = {
    "binary": {None: "binary classification"},
    "auc": {None: "AUC"},
    "multiclass": {"pairwise": "pairwise comparison", "one-vs-all": "one against all"},
    "multilabel": {
        "pairwise": "ranking loss, by pairs of labels",
        "weighted": "ranking loss, by weighted labels",
        "one-vs-all": "Hamming loss, label by label",
    },
}
_SYNONYMS = dict.fromkeys(("ova", "ovr", "one-against-all", "one-vs-rest", "hamming"), "one-vs-all")


def strategy_name(strategy: object, valid: tuple[str, ...]) -> str:
    """One of `valid`, from any usual spelling."""
    if isinstance(strategy, str):
        spelt = strategy.lower().replace("_", "-")
        strategy = _SYNONYMS.get(spelt, spelt)
    return check_choice("strategy", strategy, valid)


def forms_of(task: object, strategy: object) -> tuple[str, list[str | None]]:
    """The task's name, and the strategies to check: the one given, or all."""
    name = check_choice("task", task.lower().replace("-", "") if isinstance(task, str) else task, TASKS)
    if strategy is None:
        return name, list(TASKS[name])
    if None in TASKS[name]:
        raise InputError(f"The task {name} has one form only. Leave out the strategy {quote(strategy)}.")
    return name, [strategy_name(strategy, tuple(map(str, TASKS[name])))]
