"""Evaluation of vector expressions."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.tools.expressions import EXPRESSION_FUNCTIONS, evaluate_expression
from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode


def resolve_symbol(name):
    if name != "s1":
        raise ValueError(f"{name} is unknown")
    return {"": np.array([500.0, -100, 20]), "top": np.array([500.0, -100, 40])}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("s1.top + 30*up", (500, -100, 70)),
        ("-y", (0, -1, 0)),
        ("+x + left", (1, 1, 0)),
        ("[s1.x, s1.top.y / 4, 0.1 + 0.15]", (500, -25, 0.25)),
        ("distance(s1, s1.top)", 20),
        ("angle(up, [1, 0, 1])", 45),
        ("rotate(forward, up, 90)", (0, 1, 0)),
        ("cross(x, y)", (0, 0, 1)),
        (" unit(flat((3, 4, 12)))", (0.6, 0.8, 0)),
    ],
)
def test_evaluate_expression_valid_text_returns_value(expression, expected):
    assert evaluate_expression(expression, resolve_symbol) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("expression", "expected_cause"),
    [
        ("s1.top + 30", "needs a direction"),
        ("s1.side", "has only top, x, y, z"),
        ("s2", "unknown"),
        ("[1, 2]", "three numbers"),
        ("1 / 0", "divide by zero"),
        ("unit([0, 0, 0])", "invalid value"),
        ("1e999", "too large"),
        ("9 ** 9 ** 9", "not arithmetic"),
        ("'text'", "not arithmetic"),
        ("print(1)", "the functions are"),
        ("s1.__class__", "has only"),
        ("norm()", "argument"),
        ("1 +", "syntax"),
        ("1+" * 300 + "1", "400 characters"),
    ],
)
def test_evaluate_expression_invalid_text_is_refused_with_cause(expression, expected_cause):
    with pytest.raises(RefusedError) as error:
        evaluate_expression(expression, resolve_symbol)
    assert error.value.refusal.code == RefusalCode.BAD_EXPRESSION
    assert expected_cause in error.value.refusal.cause


TOKENS = [*"()[],.+-*/ 019e\0", "s1", "top", "up", "x", "angle", "rotate", "norm", "max", "9" * 320]
ATOMS = [
    "0",
    "2.5",
    "1e308",
    "1e-320",
    "1e999",
    "1j",
    "True",
    "s1",
    "s1.top",
    "s2",
    "up",
    "x",
    "[]",
    "'\ud800'",
]
FORMS = ["({}+{})", "({}-{})", "({}*{})", "({}/{})", "-{}", "({}).z", "[{},{},{}]", "{}[{}]"]
FORMS += [f"{name}({','.join(['{}'] * count)})" for name in EXPRESSION_FUNCTIONS for count in (1, 2, 3)]
WELL_FORMED_EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda operands: st.builds(str.format, st.sampled_from(FORMS), operands, operands, operands),
    max_leaves=9,
)


@settings(derandomize=True, max_examples=int(os.environ.get("POSEDECK_FUZZ_RUNS", 400)), deadline=None)
@given(st.lists(st.sampled_from(TOKENS), max_size=12).map("".join) | WELL_FORMED_EXPRESSIONS)
def test_evaluate_expression_random_text_is_finite_or_refused(expression):
    try:
        result = evaluate_expression(expression, resolve_symbol)
    except RefusedError:
        return
    assert np.shape(result) in ((), (3,))
    assert np.isfinite(result).all()
