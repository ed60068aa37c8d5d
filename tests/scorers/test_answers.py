import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from eval_protocol import scorers
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.scorers import exact, multiple_choice, numeric, regex, symbolic
from tests.scorers.rows import answered, score_of

CITIES = ["London", "Paris", "Washington D.C.", "Vitamin A"]


@pytest.mark.parametrize(
    ("answer", "truth", "score"),
    [
        ("711", 11, 0),
        ("5", -5, 0),
        ("33.14", 3.14, 0),
        ("42!", 42, 1),
        ("$1,250.", 1250, 1),
        ("-5", 5, 0),
        ("It is \u22125", -5, 1),
        ("a loss of -$5", -5, 1),
        ("**-5**", "-5", 1),
        ("- 5", 5, 1),
        ("16-3", 3, 1),
        ("0", 0, 1),
        ("18.00", "2 * 9 = <<2*9=18>>18\n#### 18", 1),
        ("1,2,3", 3, 1),
        ("so...5", 5, 1),
        ("about .5", 0.5, 1),
        ("3/4", 0.75, 1),
        ("3/4", 4, 0),
        ("3 1/2", 3.5, 1),
        ("3½", 3.5, 1),
        (r"$-\frac{3}{4}$", "-0.75", 1),
        (r"\boxed{1{,}250} after 3 steps", 1250, 1),
        ("1\u202f250", 1250, 1),
        ("1e3", 1000, 1),
        (r"3 \times 10^{8}", 3e8, 1),
        ("2^10", 1024, 1),
        ("12 cm^2", 12, 1),
        ("12 m²", 12, 1),
        ("12 kg of CO2", 12, 1),
        ("9.8 m s^{-2}", 9.8, 1),
        ("答案是\uff14\uff12", 42, 1),
        ("25%", 25, 1),
        ("0.3", 0.1 + 0.2, 1),
        ("0.333", "1/3", 0),
        ("10000000000000001", 10**16, 0),
        ("1/0", 0, 0),
        ("0/0", 0, 0),
        ("1e99999999999999999999999", 1, 0),
        ("9" * 10_000, 9, 0),
        (r"\sqrt{2}", 2, 0),
        (r"\boxed{2\pi}", 2, 0),
        (r"\frac{x}{2}", 2, 0),
        ("7", [6, 7], 1),
        ("<think>42</think>I do not know", 42, 0),
        ("<think>maybe 42", 42, 0),
        ("41?</think>42", 42, 1),
        ("<answer>42</answer> in 2 steps", 42, 1),
        ("", 99, 0),
        (None, 0, 0),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_numeric(answer, truth, score):
    assert score_of(numeric(answered(answer, truth))) == score


def test_numeric_options_and_reason():
    assert numeric(answered("3.1", 9), 3.14, tolerance=0.04).score == 1
    assert numeric(answered("3.1", 3.14), tolerance=0.03).reason == "Answered 3.1, expected 3.14"
    with pytest.raises(ConfigurationError, match="tolerance"):
        numeric(answered("1", 1), tolerance=-1)


@pytest.mark.parametrize("truth", ["Paris", True, "3,14", "1 250", "(2, 3)", r"\sqrt{2}", float("inf")])
def test_numeric_refuses_a_ground_truth_that_is_not_a_number(truth):
    with pytest.raises(DatasetError, match="ground truth"):
        numeric(answered("2", truth))


@pytest.mark.parametrize("scorer", [exact, numeric, symbolic, multiple_choice, lambda row: regex(row, "(?P<answer>.)")])
@pytest.mark.parametrize("truth", [None, "", " ", [], float("nan"), {"value": 1}])
def test_a_missing_ground_truth_is_never_a_score(scorer, truth):
    with pytest.raises(DatasetError, match="ground truth"):
        scorer(answered("", truth))


@pytest.mark.parametrize(
    ("answer", "truth", "strict", "lenient"),
    [
        (" Paris\n", "Paris", 1, 1),
        ("**paris.**", "Paris", 0, 1),
        ("Not Paris", "Paris", 0, 0),
        ("cafe\u0301", "café", 1, 1),
        ("NYC", ["New York", "NYC"], 1, 1),
        ("true", True, 1, 1),
        ("0", 0, 1, 1),
        (".5", 5, 0, 0),
        ("", ".", 0, 0),
        ("<think>Rome?</think><answer>Paris</answer>", "Paris", 1, 1),
    ],
)
def test_exact(answer, truth, strict, lenient):
    row = answered(answer, truth)
    assert (score_of(exact(row)), score_of(exact(row, lenient=True))) == (strict, lenient)


def test_regex():
    assert [regex(answered(answer), r"^\d*$").score for answer in ("12", "a1", "")] == [1, 0, 0]
    assert [regex(answered("A: x\nA: y", truth), r"A: (?P<answer>\w)").score for truth in "xy"] == [0, 1]
    assert regex(answered("<answer>1</answer>"), "<answer>.+</answer>").score == 1
    with pytest.raises(ConfigurationError, match="not a regular expression"):
        regex(answered("a"), "(")
    with pytest.raises(ConfigurationError, match="group"):
        regex(answered("a"), "a", expected="b")


@pytest.mark.parametrize(
    ("answer", "picked"),
    [
        ("B", "B"),
        ("(b)", "B"),
        ("**B.**", "B"),
        ("paris", "B"),
        ("B. Paris", "B"),
        ("B) It is not A.", "B"),
        ("Vitamin A", "D"),
        ("D. Vitamin A", "D"),
        ("Washington D.C.", "C"),
        ("A good question. I pick B.", "B"),
        ("A is right", "A"),
        ("The answer is A because B is in France", "A"),
        ("The answer is A city: B", "B"),
        ("A is wrong, and so is C.\nAnswer: (B)", "B"),
        ("Answer: A. No, wait. The answer is: **B**", "B"),
        ("The answer is B, A is wrong", "B"),
        ("The answer is Paris.", "B"),
        ("The answer is B. Option A is wrong.", "B"),
        (r"A or C? \boxed{\text{B}}", "B"),
        ("<think>A</think>B", "B"),
        ("The answer is A or B", None),
        ("Answer: A, B, C, D", None),
        ("Answer: A B C D", None),
        ("Answer:\nA. London\nB. Paris", None),
        ("Which?\n\nA. London\nB. Paris\nC. Washington D.C.\nD. Vitamin A", None),
        ("E", None),
        ("A city", None),
        ("", None),
    ],
)
def test_multiple_choice_reads_one_pick(answer, picked):
    scores = {letter: score_of(multiple_choice(answered(answer, letter, choices=CITIES))) for letter in "ABCD"}
    assert scores == {letter: letter == picked for letter in "ABCD"}


def test_multiple_choice_ground_truths():
    for truth in ("b", "(B)", 1, "Paris"):
        assert multiple_choice(answered("B", truth), choices=CITIES).score == 1
    assert multiple_choice(answered("B", "B")).score == 1
    assert multiple_choice(answered("C", "A"), choices=["x", "y", "x"]).score == 1
    with pytest.raises(DatasetError, match="list of texts"):
        multiple_choice(answered("B", "B", choices="x|y"))
    for truth, cause in [(4, "index from 0 to 3"), ("1", "expected=int"), ("E", "neither")]:
        with pytest.raises(DatasetError, match=cause):
            multiple_choice(answered("B", truth, choices=CITIES))


@pytest.mark.parametrize(
    ("answer", "truth", "score"),
    [
        (r"So it is $\boxed{0.5}$.", r"\frac{1}{2}", 1),
        ("x^2 + 2x + 1", "(x+1)^2", 1),
        (r"2\sqrt{3}", r"\sqrt{12}", 1),
        (r"2\sqrt{3}", 2, 0),
        ("The answer is 18.", "9 * 2 = 18\n#### 18", 1),
        (r"\boxed{\{2, 1\}}", r"\{1, 2\}", 1),
        ("0.00001", 1e-05, 1),
        ("0.0000001", "0.0000002", 0),
        (r"\boxed{3}", r"Halve it: $\boxed{4}$", 0),
        (r"<think>\boxed{4}</think>No idea", 4, 0),
        (r"\boxed{\frac{1}{", 4, 0),
        ("", 4, 0),
    ],
)
def test_symbolic(answer, truth, score):
    assert score_of(symbolic(answered(answer, truth))) == score


def test_symbolic_never_turns_its_own_failure_into_zero():
    result = symbolic(answered(r"\boxed{9^{9^{9^{9}}}}", 4), timeout=1)
    assert (result.is_score_valid, result.reason) == (False, "math-verify could not decide within 1 s")
    with ThreadPoolExecutor() as pool, pytest.raises(ConfigurationError, match="main thread"):
        pool.submit(symbolic, answered("4", 4)).result()
    with pytest.raises(DatasetError, match="no mathematical expression"):
        symbolic(answered("4", "nobody knows"))
    with pytest.raises(ConfigurationError, match="whole seconds"):
        symbolic(answered("4", 4), timeout=0.5)


def test_any_answer_at_all_gets_a_score():
    pieces = [*"0129.,/-^{}()$e AB\n½²`\ud800\0", "\\frac", "\\boxed{", "<think>", "<answer>", "answer is ", "```"]
    source = random.Random(0)
    for _ in range(2000):
        row = answered("".join(source.choices(pieces, k=source.randint(0, 12))), 1, choices=CITIES)
        for result in (exact(row), numeric(row), multiple_choice(row), scorers.json_schema(row, {"type": "object"})):
            assert score_of(result) in (0, 1)


def test_importing_the_scorers_loads_nothing_heavy():
    heavy = "{'aiohttp', 'httpx', 'jsonschema', 'math_verify', 'numpy', 'pyarrow', 'datasets'}"
    code = f"import sys, eval_protocol.scorers, eval_protocol.data_loader; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
