"""Formulas mean what they do in R, and can run no code. Nothing here samples."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import hbstan as hb
from hbstan.regression.multilevel.design import FormulaDesign
from hbstan.regression.multilevel.formula import Formula

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "x": RNG.uniform(1, 2, 60),
        "z.1": RNG.normal(size=60),
        "a b": RNG.normal(size=60),
        "f": RNG.choice(list("pqr"), 60),
        "h": RNG.choice(list("uv"), 60),
        "n": RNG.choice([2, 10, 1], 60),
        "g": RNG.integers(5, size=60),
    }
)


def design(formula, table=TABLE):
    return FormulaDesign.of(Formula.of(formula), table, table["y"].to_numpy())


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x * f", "Intercept x f[q] f[r] x:f[q] x:f[r]"),
        ("0 + f + h", "f[p] f[q] f[r] h[v]"),
        ("-1 + x", "x"),
        ("x + f - 1", "x f[p] f[q] f[r]"),
        ("x:h", "Intercept x:h[u] x:h[v]"),
        ("h / x", "Intercept h[v] h[u]:x h[v]:x"),
        ("(x + h + z.1)^2 - x:h", "Intercept x h[v] z.1 x:z.1 h[v]:z.1"),
        ("x:h + h:x + h + x", "Intercept h[v] x x:h[v]"),
        ("factor(n)", "Intercept n[2] n[10]"),
        ("C(f, 'r')", "Intercept f[p] f[q]"),
        ("log(x) + I(x^2)", "Intercept log(x) I(x^2)"),
    ],
)
def test_columns_are_those_of_model_matrix(right, names):
    assert design(f"y ~ {right}").shared.names == names.split()


@pytest.mark.parametrize("right", ["x * f * h", "0 + f + x:h", "f / x + h", "(f + h + x)^2"])
def test_the_matrix_spans_what_formulaics_does(right):
    ours, theirs = design(f"y ~ {right}"), formulaic.model_matrix(right, TABLE).to_numpy(dtype=float)
    matrix = ours.shared.matrix(ours.encoded(TABLE))
    assert matrix.shape == theirs.shape and np.linalg.matrix_rank(np.hstack([matrix, theirs])) == theirs.shape[1]


def test_bars():
    terms = design("y ~ (x | g/h) + (0 + z.1 || f:h) + (1 | n)").varying
    assert [(term.name, term.columns.names, term.correlated) for term in terms] == [
        ("g", ["Intercept", "x"], True),
        ("g:h", ["Intercept", "x"], True),
        ("f:h", ["z.1"], False),
        ("n", ["Intercept"], True),
    ]


def test_transforms_keep_the_training_centre_and_follow_arithmetic():
    fitted = design("y ~ scale(x) + I(-x^2 / 2 + `a b`) + sqrt(abs(z.1))")
    few = TABLE[:3]
    expected = [
        np.ones(3),
        (few["x"] - TABLE["x"].mean()) / TABLE["x"].std(),
        few["a b"] - few["x"] ** 2 / 2,
        few["z.1"].abs() ** 0.5,
    ]
    np.testing.assert_allclose(fitted.shared.matrix(fitted.encoded(few)), np.column_stack(expected))


def test_the_first_category_is_the_reference():
    table = TABLE.assign(f=pd.Categorical(TABLE["f"], ["r", "unused", "p", "q"]))
    assert design("y ~ f", table).shared.names == ["Intercept", "f[p]", "f[q]"]


@pytest.mark.parametrize(
    "term",
    [
        "open('{}', 'w')",
        "I(open('{}', 'w'))",
        "{{open('{}', 'w')}}",
        "log(x, open('{}', 'w'))",
        "x.to_csv('{}')",
        "factor(x, open('{}', 'w'))",
        "I([x.to_csv('{}') for _ in x])",
    ],
)
def test_no_code_runs(term, tmp_path):
    with pytest.raises(hb.OptionError, match="cannot use"):
        design("y ~ " + term.format(tmp_path / "made"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x + f", "needs a response"),
        ("y ~ x +", "Cannot read"),
        ("y ~ (x | g", "Cannot read"),
        ("y ~ x^2", "write I"),
        ("y ~ 2 * x", "For arithmetic"),
        ("y + x ~ f", "one column"),
        ("y ~ y", "both sides"),
        ("y ~ 0 + (1 | g)", "needs an intercept"),
        ("y ~ x * (1 | g)", "own brackets"),
        ("y ~ (1 | log(x))", "only columns"),
        ("y ~ (1 | g) + (x | g)", "twice"),
        ("cbind(y, x) ~ f", "column of trials"),
        ("y ~ offset(log(x))", "column of exposure"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ log(z.1)", "Column 'z.1', row .* no finite value"),
        ("y ~ " + "+".join(f"x{each}" for each in range(2500)), "10,000 characters"),
    ],
)
def test_mistakes_are_named(formula, words):
    with pytest.raises(hb.HbstanError, match=words):
        design(formula)
