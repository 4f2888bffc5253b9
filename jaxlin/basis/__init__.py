"""Basis functions: maps of rows to new features, for `WithBasis` or on their own."""

from jaxlin.basis._base import Function
from jaxlin.basis._maps import RBF, Columns, Fourier, Identity, Norm, Polynomial, Product, Sum
from jaxlin.basis._spline import Spline

__all__ = [
    "RBF",
    "Columns",
    "Fourier",
    "Function",
    "Identity",
    "Norm",
    "Polynomial",
    "Product",
    "Spline",
    "Sum",
]
