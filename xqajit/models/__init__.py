"""A model's config → its layers → the kernels that serve it."""

from xqajit.models.features import FEATURES
from xqajit.models.layer import Indexer, Layer, QueryScale
from xqajit.models.model import Model, read_model
from xqajit.models.recurrence import Recurrence

__all__ = ["FEATURES", "Indexer", "Layer", "Model", "QueryScale", "Recurrence", "read_model"]
