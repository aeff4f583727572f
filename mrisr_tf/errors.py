"""The errors that the package raises on purpose."""


class MrisrError(Exception):
    """A failure that one sentence explains, such as a run that diverged or a full disk."""


class InputError(MrisrError, ValueError):
    """A fault in the caller's files or options. The message gives the cause and the cure."""
