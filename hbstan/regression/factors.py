"""Factorise the sparse precision of groups' effects."""

from typing import Any

from scipy import sparse
from scipy.sparse.linalg import splu


def factorised(precision: sparse.csc_array) -> Any:
    """Without pivoting, so that the factors are symmetric."""
    return splu(precision, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
