"""A model's config → its layers → the kernels that serve it."""

from xqajit.models.features import FEATURES
from xqajit.models.layer import Layer, QueryScale
from xqajit.models.model import Model, read_model

__all__ = ["FEATURES", "Layer", "Model", "QueryScale", "read_model"]
