"""Basis functions: maps of rows to new features, for `WithBasis` or on their own.

`a + b` has the features of both bases. `a * b` is their interaction: every product of a feature of
`a` with one of `b`, named as in `age:stage=III`. It does not include the features of `a` or `b`.
"""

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
