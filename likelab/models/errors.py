"""The errors and the warning that likelab raises."""


class DataError(ValueError):
    """The data cannot be used as given. The message names the row or column."""


class ModelError(ValueError):
    """The model, or what was asked of it, cannot be used. The message names the parameter or route."""


class FitWarning(UserWarning):
    """A result needs care before it is quoted. The message says why and what to do."""
