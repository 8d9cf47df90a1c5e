"""Turn a profile of any kind, or of another build, into edge counts for this program."""

from hotfold.binary.weights.load import Fitted, fit_profiles

__all__ = ["Fitted", "fit_profiles"]
