"""Entries on and beside rounding boundaries, against an independent oracle."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

import resampler_oracle
from cases import GOLDENS, NAMES, ROOT, arguments, golden, write
from independent import answer_in_mpmath

sys.path.append(str(ROOT / "tests/bench"))
from structured import DEEP, STRUCTURED


def near_tie_case(seed):
    """Few distinct small numbers, so that scores coincide and entries land on boundaries. Scores differ by
    under 2,000 and by over 1e-210, so 2,000 digits tell every entry from a tie."""
    rng = np.random.default_rng(seed)
    heads, width, d = rng.integers(1, 4), rng.integers(1, 3), rng.integers(1, 4)
    m, n = rng.integers(1, 3), rng.integers(0, 5)
    shapes = [(m, d), (n, d), *[(d, heads * width)] * 3, (heads * width, d)]
    L, X, Wq, Wk, Wv, Wo = (rng.choice([-1.0, 0, 0, 1, 1], shape) for shape in shapes)
    L[:, 0] += 1 / 32
    Wq *= rng.choice([0, 1, 1, 32, 32, 2.0**-660])
    Wv *= rng.choice([1, 1 / 16, 32, 2.0**-700])
    Wo *= rng.choice([1, 1, 2, 2.0**-700]) if abs(Wq).max() >= 1 else 1
    if rng.random() < 0.5:  # Only the residual then carries the 1/32.
        Wq[0] = Wk[0] = Wv[0] = 0
    if heads > 1 and rng.random() < 0.4:
        for W in (Wq, Wk, Wv):
            W[:, width : 2 * width] = W[:, :width]
        Wo[width : 2 * width] = -Wo[:width]
    return [*(x.tolist() for x in (L, X, Wq, Wk, Wv, Wo)), int(heads)]


def assert_both_engines_give(oracle, cases, answers):
    for i, (case, (expected, ties)) in enumerate(zip(cases, answers, strict=True)):
        stored = {"format": 1, "why": "?", "expected": expected, "ties": ties}
        write(f"g/{i}.json", dict(zip(NAMES, case, strict=True)) | stored)
    for engine in ("reference", "proven"):
        oracle("golden", "verify", "g", "--engine", engine)


@pytest.mark.parametrize("first", [0, 150])
def test_near_ties_agree_with_mpmath(oracle, first):
    cases = [near_tie_case(seed) for seed in range(first, first + 150)]
    answers = [answer_in_mpmath(*case) for case in cases]
    assert_both_engines_give(oracle, cases, answers)
    assert sum(bool(ties) for _, ties in answers) > 30
    # Entries that an oracle with 20 digits would take for ties.
    assert sum(answer_in_mpmath(*c, digits=20)[1] != a[1] for c, a in zip(cases, answers, strict=True)) > 15


def test_numbers_that_are_left_out_at_first_still_decide(oracle):
    cases = [near_tie_case(seed) for seed in range(60)]
    for i, case in enumerate(cases):
        case[1 + i % 5] = [[x or 2.0**-300 for x in row] for row in case[1 + i % 5]]
    assert_both_engines_give(oracle, cases, [answer_in_mpmath(*case, digits=4000) for case in cases])


def test_faint_scores_tip_a_mean_that_is_on_a_boundary(oracle):
    """The keys come in opposite pairs, so their mean is 0. The lean is often 0 too at first order."""
    cases = [near_tie_case(seed) for seed in range(80)]
    for i, case in enumerate(cases):
        L, X, Wq = np.array(case[0]), np.reshape(case[1], (-1, len(case[2]))), np.sign(case[2])
        case[1:3] = np.vstack([X, -X, -L]).tolist(), (Wq * 2.0 ** [-45, -60, -300][i % 3]).tolist()
    answers = [answer_in_mpmath(*case) for case in cases]
    assert_both_engines_give(oracle, cases, answers)
    assert sum(answer_in_mpmath(*c, digits=12)[0] != a[0] for c, a in zip(cases, answers, strict=True)) > 10


def test_heads_that_are_flat_or_faint_each_in_its_own_way(oracle):
    cases = [near_tie_case(seed) for seed in range(120)]
    for i, case in enumerate(cases):
        L, X = np.array(case[0]), np.reshape(case[1], (-1, len(case[2])))
        Wq, Wk = np.sign(case[2]), np.array(case[3])
        Wq[:, ::2] *= [0, 2.0**-60, 2.0**-300][i % 3]
        Wk[:, 1::2] *= [0, 2.0**-61, 1, 2.0**-300][i % 4]
        case[1:4] = np.vstack([X, -X, -L]).tolist(), Wq.tolist(), Wk.tolist()
    assert_both_engines_give(oracle, cases, [answer_in_mpmath(*case) for case in cases])


def test_twins_cancel_only_where_they_are_exact_opposites(oracle):
    """Signs and powers of two move between the factors. In every other case, one weight is then changed."""
    cases = []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        L, X = np.array([[1 / 32, 1, 0]]), rng.integers(-1, 2, (2, 3)).astype(float).repeat(2, axis=0)
        Wq, Wk, Wv, WoT = np.tile(rng.integers(-2, 3, (4, 3, 2)).astype(float), 2)
        for first, second, sign in ((Wq, Wk, 1), (Wv, WoT, -1)):
            factors = rng.choice([1, -1, 4, -0.5], 2)
            first[:, 2:] *= factors
            second[:, 2:] *= sign / factors
        if seed % 2:
            [Wq, Wk, Wv, WoT][seed // 2 % 4][:, rng.integers(4)] *= rng.choice([-1, 2, 1 + 2.0**-52])
        cases.append([*(x.tolist() for x in (L, X, Wq, Wk, Wv, WoT.T * 2.0**-200)), 2])
    answers = [answer_in_mpmath(*case) for case in cases]
    assert_both_engines_give(oracle, cases, answers)
    assert all(ties for _, ties in answers[::2]) and sum(not ties for _, ties in answers[1::2]) > 30


def test_threes_cancel_only_where_they_add_up_to_zero(oracle):
    """Three terms share a column of Wv, or a row of Wo. In every other case, one of them is then changed."""
    cases = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        L, X, Wq, Wk = np.array([[1 / 32, 1, 0]]), *rng.normal(size=(3, 3, 3))
        factors = rng.choice([1, -1, 4, -0.5], 3)
        parts = rng.integers(1, 9, (3, 2))
        shared, other = rng.normal(size=(3, 1)) * factors, np.c_[parts, -parts.sum(1)] / factors
        if seed % 2:
            other[:, rng.integers(3)] *= rng.choice([-1, 2, 1 + 2.0**-52])
        Wv, WoT = (shared, other) if seed % 4 < 2 else (other, shared)
        cases.append([*(x.tolist() for x in (L, X, Wq, Wk, Wv, WoT.T * 2.0**-200)), 1])
    answers = [answer_in_mpmath(*case, digits=200) for case in cases]
    assert_both_engines_give(oracle, cases, answers)
    assert [bool(ties) for _, ties in answers] == [True, False] * 30


@pytest.mark.parametrize("name", STRUCTURED | DEEP)
def test_hand_made_inputs_agree_with_mpmath(oracle, name):
    *matrices, heads = (STRUCTURED | DEEP)[name](2, 6, 4, 2)
    case = [*(matrix[:6].tolist() for matrix in matrices), heads]
    assert_both_engines_give(oracle, [case], [answer_in_mpmath(*case, digits=3000)])


@pytest.mark.parametrize(
    "name", ["sharp-identity", "sharp-scalar", "tiny-product", "subnormal-weight", "tiny-score"]
)
def test_near_ties_in_python(name):
    case = golden(name)
    assert resampler_oracle.resampler_forward(*arguments(case)) == case["expected"] and not case["ties"]


def keyed_case(keys_by_head, latent_key=(0, 0)):
    """Each head has width 1 and its own (score, value) for each feat. The heads add up on a boundary."""
    heads = len(keys_by_head)
    feats = [[0, 0, *(x for key in keys for x in key)] for keys in zip(*keys_by_head, strict=True)]
    d = 2 + 2 * heads
    eye = np.eye(d)
    Wq, Wo = np.outer(eye[1], np.ones(heads)), np.outer(np.ones(heads), eye[0])
    latents = [[1 / 32, 1, *latent_key * heads]]
    return [latents, feats, Wq.tolist(), eye[:, 2::2].tolist(), eye[:, 3::2].tolist(), Wo.tolist(), heads]


def first_entry(oracle, case, engine):
    write("case.json", dict(zip(NAMES, case, strict=True)))
    oracle("golden", "add", "case.json", engine, "--engine", engine)
    stored = json.loads(Path(engine, "case.json").read_text())
    return stored["expected"][0][0], [0, 0] in stored["ties"]


def spread(gaps, value):
    """With the latent's key, the total is the product of (1 + e^-gap), and the first gap carries a value."""
    keys = [(0, 0)]
    for i, gap in enumerate(gaps):
        keys += [(score - gap, v if i else value) for score, v in keys]
    return keys[1:]


@pytest.mark.parametrize("engine", ["reference", "proven"])
@pytest.mark.parametrize(
    ("keys_by_head", "entry"),
    [
        # Different totals with a common factor: each head gives e^-1 / (1 + e^-1).
        ([spread([1, 2, 5], 1), spread([1, 3, 7], -1)], (0.0312, True)),
        # The heads cancel until a weight of e^-2e9.
        ([[(-1e9, 1), (-3e9, 0)], [(-1e9, -1), (-4e9, 0)]], (0.0312, False)),
        ([[(-1e9, -1), (-3e9, 0)], [(-1e9, 1), (-4e9, 0)]], (0.0313, False)),
        # A weight whose logarithm is -1e300.
        ([[(-1e300, 1)]], (0.0313, False)),
    ],
)
def test_what_no_precision_shows(oracle, engine, keys_by_head, entry):
    assert first_entry(oracle, keyed_case(keys_by_head), engine) == entry


@pytest.mark.parametrize(("sign", "digits"), [(1, 0.0313), (-1, 0.0312)])
def test_a_twelfth_difference_of_subnormal_scores(oracle, sign, digits):
    # The weighted sum is (1 - e^-x)^12, or about 1e-3880.
    keys = [(-k * 5e-324, sign * (-1) ** k * math.comb(12, k)) for k in range(13)]
    assert first_entry(oracle, keyed_case([keys]), "proven") == (digits, False)


def test_what_cannot_be_proved_is_never_printed(oracle):
    # A true tie, but only in an expansion with 2^40 terms.
    rng = np.random.default_rng(0)
    case = keyed_case([spread([1, *rng.integers(1, 2**40, 5) / 2**40], (-1) ** head) for head in range(8)])
    write("case.json", dict(zip(NAMES, case, strict=True)))
    result = oracle("forward", "case.json", code=3)
    assert not result.stdout and "case.json: output[0][0]" in result.stderr
    with pytest.raises(resampler_oracle.Undecided, match=r"output\[0\]\[0\]"):
        resampler_oracle.exact(*case)


def test_a_golden_with_a_digit_from_an_assumed_tie_fails(oracle):
    text = (GOLDENS / "sharp-identity.json").read_text()
    write("g/old.json", text.replace("0.0937", "0.0938").replace('"ties": []', '"ties": [[0, 1]]'))
    assert "stored 0.0938, true 0.0937" in oracle("golden", "verify", "g", code=1).stdout


def test_the_sign_of_tiny_values_survives_leaving_numbers_out(oracle):
    """The large terms cancel in every other case, so that the numbers which are left out at first decide."""
    cases = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        L, X = np.array([[1 / 32, 3 / 32, -5 / 32]]), rng.normal(size=(3, 3))
        Wq, Wk, Wv, Wo = (rng.normal(size=(3, 3)) for _ in range(4))
        Wv[:, 1] = Wv[:, 0]
        Wo *= [[1], [1], [2.0 ** -rng.integers(60, 200)]]
        if seed % 2:
            Wo[1] = -Wo[0]
            Wo[1, 0] = 0  # Not a pair that can be struck out.
        cases.append([*(x.tolist() for x in (L, X, Wq, Wk, Wv * 1e-200, Wo * 1e-200)), 1])
    assert_both_engines_give(oracle, cases, [answer_in_mpmath(*case, digits=700) for case in cases])


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_entries_beside_a_boundary_under_a_norm_on_k(norm):
    """bo moves a row to within 1e-17 to 1e-12 of boundaries, where each stage in turn must give up."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        case = [
            *(rng.normal(size=shape) / 3 for shape in [(2, 8), (9, 8), (8, 8), (8, 4), (8, 4), (8, 8)]),
            2,
        ]
        options = {
            name: rng.normal(size=4) for name in ("q_norm_weight", "k_norm_weight", "k_norm_bias", "bk")
        }
        options |= {"norm": norm, "scale": (-1) ** seed / 2}
        row = resampler_oracle.fast(*case, **options)[0]
        options["bo"] = 0.00005 - row + rng.normal(size=8) * 10.0 ** -rng.integers(12, 18, 8)
        expected, _ = answer_in_mpmath(*case, digits=60, **options)
        assert resampler_oracle.exact(*case, **options).tolist() == expected


@pytest.mark.parametrize("has_key_norm", [False, True])
def test_a_few_open_columns_among_many(has_key_norm):
    """The second pass then multiplies by only those columns of Wo."""
    for seed in range(6):
        rng = np.random.default_rng(seed)
        case = [*(rng.normal(size=s) / 5 for s in [(2, 40), (5, 40), (40, 4), (40, 4), (40, 4), (4, 40)]), 2]
        options = {"k_norm_weight": rng.normal(size=2), "norm": "rms"} if has_key_norm else {}
        cols = rng.choice(40, 2, replace=False)
        bo = np.zeros(40)
        bo[cols] = 0.00005 - resampler_oracle.fast(*case, **options)[[0, 1], cols]
        expected, _ = answer_in_mpmath(*case, digits=60, bo=bo, **options)
        assert resampler_oracle.exact(*case, bo=bo, **options).tolist() == expected
