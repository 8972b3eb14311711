"""The peers of `benchmarks.cards`. FasterRisk pins old libraries, so this runs in an environment of its own.

python benchmarks/card_peers.py WAY QUESTIONS.npz SCORES.npz
"""

import sys
import time
import warnings

import numpy as np

ITEMS, RULES = 8, 5


def faster_risk(X, y, later):
    from fasterrisk.fasterrisk import RiskScoreOptimizer

    search = RiskScoreOptimizer(X.astype(float), np.where(y, 1.0, -1.0), ITEMS)
    search.optimize()
    return later @ search.get_models(0)[2]


def rule_list(X, y, later):
    from imodels import GreedyRuleListClassifier

    return GreedyRuleListClassifier(max_depth=RULES).fit(X, y).predict_proba(later)[:, 1]


def rule_fit(X, y, later):
    from imodels import RuleFitClassifier

    peer = RuleFitClassifier(max_rules=RULES, include_linear=False, cv=False, random_state=0)
    return peer.fit(X, y).predict_proba(later)[:, 1]


def skope(X, y, later):
    """Its five most precise rules. At its default least precision, 0.5, most tables would get none."""
    from imodels import SkopeRulesClassifier

    peer = SkopeRulesClassifier(precision_min=y.mean(), max_depth_duplication=2, random_state=0).fit(X, y)
    best = sorted(peer.rules_without_feature_names_, key=lambda rule: -rule.args[0])
    peer.rules_without_feature_names_ = best[:RULES]
    return peer.predict_proba(later)[:, 1]


def figs(X, y, later):
    from imodels import FIGSClassifier

    return FIGSClassifier(max_rules=RULES).fit(X, y).predict_proba(later)[:, 1]


WAYS = {
    "FasterRisk": faster_risk,
    "GreedyRuleList": rule_list,
    "RuleFit": rule_fit,
    "SkopeRules": skope,
    "FIGS": figs,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    way, source, target = sys.argv[1:]
    given = np.load(source)
    X, y, later = given["X"].astype(np.float32), given["y"].astype(int), given["later"].astype(np.float32)
    __import__("fasterrisk.fasterrisk" if way == "FasterRisk" else "imodels")
    start = time.process_time()
    scores = WAYS[way](X, y, later)
    np.savez(target, scores=scores, seconds=time.process_time() - start)
