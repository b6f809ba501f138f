from likelab.models.errors import DataError, FitWarning, ModelError

__all__ = ["DataError", "FitWarning", "ModelError"]
