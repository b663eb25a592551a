"""The domain ai.onnx.ml, in which scikit-learn's, XGBoost's and LightGBM's models are written.

The standard leaves much open, above all for two classes. The converters are tested with ONNX Runtime, so
what that does is the rule here.
"""

from . import ensembles, features, labels, linear, svms

__all__ = ["ensembles", "features", "labels", "linear", "svms"]
