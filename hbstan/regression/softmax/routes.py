"""Which ways to a softmax regression's posterior suit a problem of this size."""

from hbstan import budgets
from hbstan.errors import DataError
from hbstan.regression.softmax.problem import Problem

METHODS = ("auto", "hmc", "nuts", "laplace", "variational", "map")
NEED_EXACT_CURVATURE = {"nuts", "laplace"}
MOST_COEFFICIENTS = 10_000_000
MOST_DENSE_TERMS = 15_000
# For the exact curvature.
MOST_DENSE_COEFFICIENTS = 15_000
MOST_CROSS_TERMS = 200_000_000
_GROUPS_PATIENCE = 30  # only sampling can learn the sd of groups' effects, so it is given this much longer
_ROWS_FOR_A_GAUSSIAN = 50  # for each coefficient


def automatic(problem: Problem, can_pass: bool) -> list[str]:
    """The methods to try, in turn."""
    if problem.has_words:
        if problem.cost > budgets.SPARSE_HMC_MULTIPLY_ADDS:
            return ["variational"]
        return ["hmc", "variational"] if can_pass else ["hmc"]
    routes = ["laplace"] if _is_tall(problem) else []
    if problem.cost > budgets.SOFTMAX_HMC_MULTIPLY_ADDS * (_GROUPS_PATIENCE if problem.block_sizes else 1):
        return [*routes, "variational"]
    may_retry = is_small(problem) and problem.cost <= budgets.SOFTMAX_NUTS_MULTIPLY_ADDS and can_pass
    return [*routes, "hmc", "nuts"] if may_retry else [*routes, "hmc"]


def is_small(problem: Problem) -> bool:
    """Whether the exact curvature, whose size is the square of the coefficients', costs little beside a gradient."""
    (columns, contrasts), dense = problem.shape, problem.dense * problem.shape[1]
    return (
        dense * columns * contrasts <= max(2 * problem.cost, budgets.SOFTMAX_SMALL_CURVATURE)
        and dense <= budgets.SOFTMAX_EXACT_AXES
        and contrasts < budgets.SOFTMAX_EXACT_CLASSES
        and not problem.has_words
    )


def take_exact_curvature(problem: Problem, routes: list[str]) -> bool:
    """A mode needs it only once, so it can afford more than a sampler can."""
    if is_small(problem) or not NEED_EXACT_CURVATURE.isdisjoint(routes):
        return True
    return routes == ["map"] and _can_factorise(problem)


def _is_tall(problem: Problem) -> bool:
    """Whether sampling would be slow, and there are so many rows that the posterior may well be Gaussian."""
    columns, contrasts = problem.shape
    return (
        problem.cost > budgets.SOFTMAX_LAPLACE_MULTIPLY_ADDS
        and problem.likelihood.total.sum() > _ROWS_FOR_A_GAUSSIAN * columns * contrasts
        and _can_factorise(problem)
    )


def _can_factorise(problem: Problem) -> bool:
    contrasts = problem.shape[1]
    has_room = _has_room_for_curvature(problem.dense, problem.indexed.shape[1], contrasts)
    return has_room and contrasts < budgets.SOFTMAX_EXACT_CLASSES and not problem.has_words


def _has_room_for_curvature(columns: int, levels: int, contrasts: int) -> bool:
    return columns * contrasts <= MOST_DENSE_COEFFICIENTS and columns * levels * contrasts**2 <= MOST_CROSS_TERMS


def check_size(columns: int, levels: int, classes: int, method: str) -> None:
    sizes = f"{columns - 1:,} independent dense terms and {levels:,} sparse ones are too many for {classes:,} classes."
    if method in NEED_EXACT_CURVATURE and not _has_room_for_curvature(columns, levels, classes - 1):
        raise DataError(
            f'{sizes} For method="{method}" the limits are {MOST_DENSE_COEFFICIENTS:,} dense coefficients, and '
            f'{MOST_CROSS_TERMS:,} for dense times sparse ones. Use method="auto".'
        )
    if (columns + levels) * classes > MOST_COEFFICIENTS or columns > MOST_DENSE_TERMS:
        raise DataError(
            f"{sizes} The limits are {MOST_COEFFICIENTS:,} coefficients and {MOST_DENSE_TERMS:,} dense terms. "
            "Leave out identifiers, pass a sparse matrix, or use NaiveBayes."
        )
