"""Does minimising a loss lead to the best value of a measure?"""

from metricfit._objectives.formula import LossLike, parse_loss
from metricfit.consistency._results import LossCheck
from metricfit.consistency._tasks import forms_of


def check_loss(loss: LossLike, *, task: str = "binary", strategy: str | None = None) -> LossCheck:
    """Prove or refute that a loss is consistent for a task.

    A loss is consistent if approaching its least risk, over all scorers, forces the task's measure to
    its best value. That promises nothing for a linear model, or for a small sample.

    Parameters
    ----------
    loss : str or callable
        A name such as "hinge", a formula in the margin t, or a function of t. A function can be
        refuted but not proved.
    task : {"binary", "auc", "multiclass", "multilabel"}
    strategy : {"pairwise", "one-vs-all", "weighted"}, optional
        How the loss is applied to several classes or labels, as in `SurrogateClassifier`. By default
        every form is checked, and the worst verdict stands.

    Returns
    -------
    LossCheck
        With `verdict`, `reason` and `counterexample`.

    Examples
    --------
    >>> check_loss("max(0, 1 - t)", task="binary").verdict
    'consistent'
    >>> check = check_loss("max(0, 1 - t)", task="auc")
    >>> check.verdict, check.counterexample.reached < check.counterexample.best
    ('inconsistent', True)
    """
    parsed = parse_loss(loss)
    name, strategies = forms_of(task, strategy)
    # SymPy loads here, after the input has been accepted.
    from metricfit.consistency._verdicts import judge

    return judge(parsed, name, strategies)
