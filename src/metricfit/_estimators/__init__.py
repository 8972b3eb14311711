"""The scikit-learn estimators."""

from metricfit._errors import import_extra

import_extra("sklearn", "sklearn", "An estimator")
