"""Turn a profile of any kind, or of another build, into edge counts for this program."""

from hotfold.binary.weights.load import MatchedProfile, match_profiles

__all__ = ["MatchedProfile", "match_profiles"]
