"""Failures that a user can put right. Their messages name the cause and the remedy."""


class PhotoncatError(Exception):
    """Shown as a sentence, never as a traceback."""


class InputError(PhotoncatError):
    """A bad option, configuration, file or folder."""


class BenchError(PhotoncatError):
    """The bench cannot do what was asked, or a measurement makes no sense."""


class SafetyError(BenchError):
    """A safety rule has stepped in. The light must not come on again without a person."""


class Stopped(PhotoncatError):
    """The user stopped the procedure."""
