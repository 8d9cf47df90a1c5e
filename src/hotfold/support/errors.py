"""The one exception that users are meant to see."""


class HotfoldError(Exception):
    """A refusal or a failed check. The message is a sentence that names the file, the cause and the way out."""
