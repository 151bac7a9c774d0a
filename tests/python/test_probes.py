"""The stage, the words and the edges that a failure gets, for faults that are in no catalogue."""

import json
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

from cases import random_tensors
from options import OPTION_FAULTS
from resampler_oracle import check, compare, fast
from unusual import UNUSUAL
from wrong import WRONG, Correct, Online

SMALL = {"n_latents": "1-9", "n_feats": "1-150", "heads": "1-4", "head_width": "1-24", "cases": 150}


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def block(**changes):
    """The block in the arguments' type, with each change applied to the intermediate of its name."""

    def step(name, x):
        return changes.get(name, lambda x: x)(x)

    def forward(L, X, Wq, Wk, Wv, Wo, h):
        C = np.vstack([X, L])
        q, k, v = (
            step(name, (x @ step("W" + name, W)).reshape(len(x), h, -1).swapaxes(0, 1))
            for name, x, W in (("q", L, Wq), ("k", C, Wk), ("v", C, Wv))
        )
        p = step("p", softmax(step("s", q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5)))
        heads = step("heads", p @ v).swapaxes(0, 1).reshape(len(L), -1)
        return step("out", step("attention", heads @ step("Wo", Wo)) + step("residual", L))

    return forward


def setting(index, value):
    def change(x):
        x = x.copy()
        x[index] = value
        return x

    return change


def checked(forward, dtype="float32", **limits):
    return check(forward, dtype, arrays=True, save_dir=None, **SMALL | limits)


def top_four(s):
    return np.where(s >= np.sort(s)[..., -min(4, s.shape[2]), None], s, -np.inf)


UNLISTED = {
    "late keys for late latents": (
        {"s": setting(np.s_[:, 5:, 37:], -np.inf)},
        "which keys get weight",
        "keys 38 and up get no weight for latents 6 and up",
    ),
    "every tenth key": ({"s": setting(np.s_[..., 9::10], -np.inf)}, "which keys get weight", "no weight"),
    "a bias by position": (
        {"s": lambda s: s + np.float32(0.05) * np.arange(s.shape[2], dtype=s.dtype)},
        "the scores",
        "+0.05 for each step along the keys",
    ),
    "the top four keys": ({"s": top_four}, "the scores or the softmax", "highest scores, 4 of them"),
    "weights one key late": (
        {"p": lambda p: np.roll(p, 1, 2)},
        "the order of the keys",
        "key 2 has that of key 1",
    ),
    "a value overwritten": (
        {"v": lambda v: np.concatenate([v[:, -1:], v[:, 1:]], 1)},
        "the values",
        "brings the value of key 13",
    ),
    "a value lost": (
        {"v": setting(np.s_[:, 4:5], 0)},
        "the values",
        "these count in the softmax, but their values are lost",
    ),
    "keys counted twice": (
        {"p": lambda p: (q := p * np.float32(1 + (np.arange(p.shape[2]) < 5))) / q.sum(2, keepdims=True)},
        "which keys",
        "keys 1 to 5 are counted twice",
    ),
    "columns of Q moved": (
        {"q": lambda q: np.concatenate([q[..., ::2], q[..., 1::2]], 2)},
        "the query or the key projection",
        "in column 2 alone, the scores make no difference",
    ),
    "scores of two heads added": (
        {"s": lambda s: s + np.roll(s, 1, 0) * (len(s) > 1)},
        "the scores",
        "other heads' columns",
    ),
    "keys that turn": (
        {"k": lambda k: k * np.cos(np.arange(k.shape[1], dtype=k.dtype))[:, None]},
        "the queries or the keys",
        "every row of Q and K is the same",
    ),
    "an uncleared tile": (
        {"heads": lambda o: o + np.pad(o, ((0, 0), (4, 0), (0, 0)))[:, :-4]},
        "a sum that is not cleared",
        "plus that of latent 1",
    ),
    "a ReLU after Wo": (
        {"attention": lambda a: np.maximum(a, 0)},
        "the output projection, or a step after",
        "are never under 0;",
    ),
    "a clamp after Wo": (
        {"attention": lambda a: a.clip(-1, 1)},
        "the output projection, or a step after",
        "from -1 to 1",
    ),
    "values without signs": ({"v": np.abs}, "the values", "have lost their signs"),
    "one latent's output for the next": (
        {"heads": lambda o: o[:, np.minimum(np.arange(o.shape[1]), 5)]},
        "the queries, or the rows",
        "has the weights of latent 6",
    ),
    "a sum kept between heads": (
        {"heads": lambda o: o.cumsum(0)},
        "a sum that is not cleared between",
        "plus 1 times",
    ),
    "a part of a sum kept between latents": (
        {"heads": lambda o: o + np.pad(o, ((0, 0), (2, 0), (0, 0)))[:, :-2] / 8},
        "a sum that is not cleared",
        "plus 0.125 times that of latent 1",
    ),
    "a later tile weighted wrongly": (
        {"s": lambda s: s + np.float32(0.3) * (np.arange(s.shape[2]) >= 16)},
        "the sums over tiles",
        "for keys 17 and up",
    ),
    "a halved output": ({"attention": lambda a: a / 2}, "a constant factor", "0.5 times the true one"),
    "a key of zeros": (
        {"s": lambda s: np.pad(s, ((0, 0), (0, 0), (0, 1))), "p": lambda p: p[..., :-1]},
        "which keys get weight",
        "as padding would",
    ),
    "small weights skipped": (
        {"p": lambda p: p * (p > 1e-3)},
        "the values, or their weighted sum",
        "their values are lost",
    ),
    "a floor under exp": (
        {"s": lambda s: np.maximum(s, s.max(2, keepdims=True) - 8)},
        "the softmax",
        "above the others'",
    ),
    "the first head's weights": (
        {"p": lambda p: p[:1] + 0 * p},
        "the layout of the heads",
        "has the weights of",
    ),
    "the first head's keys": ({"k": lambda k: k[:1] + 0 * k}, "which head's keys", "other queries and keys"),
    "negative queries lost": (
        {"q": lambda q: np.maximum(q, 0)},
        "the queries or the keys",
        "though the scores do not",
    ),
    "rows of Wk swapped in pairs": (
        {"Wk": lambda W: W[np.minimum(np.arange(len(W)) ^ 1, len(W) - 1)]},
        "the query or the key projection",
        "all move on by one",
    ),
    "values limited": ({"v": lambda v: v.clip(-20, 20)}, "the values", "limited to the range from -20 to 20"),
    "a head's last columns": (
        {"heads": setting(np.s_[..., 13:], 0)},
        "the heads' columns",
        "zero in columns 14 and up",
    ),
    "the last rows of Wq": (
        {"Wq": setting(np.s_[24:], 0)},
        "the query projection",
        "rows 25 and up of Wq were 0",
    ),
    "the last rows of Wv": ({"Wv": setting(np.s_[24:], 0)}, "the value projection", "columns 25 and up"),
    "the last columns of Wo": (
        {"Wo": setting(np.s_[:, 24:], 0)},
        "the output projection",
        "columns 25 and up",
    ),
    "a head's last columns left out of the scores": (
        {"k": setting(np.s_[..., 16:], 0)},
        "the scores: the product of Q and K",
        "17 and up of each head",
    ),
    "unwritten rows": ({"out": setting(np.s_[6:], 0)}, "the last step", "zero for latents 7 and up"),
}


@pytest.mark.parametrize("name", UNLISTED)
def test_the_first_wrong_stage_and_what_it_does(name):
    changes, stage, words = UNLISTED[name]
    report = checked(block(**changes))
    assert report.stage.startswith(stage) and words in json.loads(report.to_json())["instead"]
    assert report.mistakes == []


@pytest.mark.parametrize(
    ("changes", "name", "words"),
    [
        (
            {"s": lambda s: np.float32(17.5) * np.tanh(s / np.float32(17.5))},
            "scores-capped",
            "17.5*tanh(s/17.5)",
        ),
        ({"s": lambda s: s.clip(-7, 7)}, "softmax-range", "clamped to +-7;"),
        (
            {"s": lambda s: setting(np.s_[..., max(24, s.shape[2] // 24 * 24) :], -np.inf)(s)},
            "tile-dropped",
            "tile of 24",
        ),
        ({"s": setting(np.s_[..., 77:], -np.inf)}, "keys-capped", "first 77 keys"),
        ({"residual": lambda L: L * np.float32(0.5)}, "residual-wrong", "0.5 times what they should be"),
    ],
)
def test_numbers_are_solved_for(changes, name, words):
    report = checked(block(**changes))
    assert report.mistakes == [name] and words in str(report)


def test_a_tile_is_told_from_its_multiples():
    def forward(L, X, *rest):
        return block(s=setting(np.s_[..., len(X) // 16 * 16 : len(X)], -np.inf))(L, X, *rest)

    assert "feats after the last whole tile of 16 " in str(checked(forward))


def test_a_cap_that_could_be_a_tile_gets_neither_name():
    report = checked(block(s=setting(np.s_[..., 16:], -np.inf)), n_feats="1-20")
    assert report.mistakes == [] and "keys 17 and up get no weight" in str(report)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_keys_that_a_merge_loses_at_some_sizes_are_no_dropped_tile(dtype):
    def lose_unpaired_splits(s):
        splits = -(-s.shape[2] // 256)
        return setting(np.s_[..., 256 * 2 ** (splits.bit_length() - 1) :], -np.inf)(s)

    forward = block(s=lose_unpaired_splits)
    report = checked(lambda *a: forward(*map(np.float32, a[:6]), a[6]), dtype, n_feats="1-1000", cases=None)
    assert report.mistakes == [] and "keys 513 and up get no weight" in str(report)


def test_keys_lost_from_one_saved_output_get_no_name_unless_the_tile_is_a_usual_one():
    case = [x.astype(np.float32) for x in random_tensors(4, 300, 16).values()]
    for kept, names in ((277, []), (288, ["tile-dropped"])):
        output = block(s=setting(np.s_[..., kept:], -np.inf))(*case, 2)
        assert compare(output, *case, 2).mistakes == names


def test_edges_are_tested_on_both_sides():
    right, wrong = block(), block(heads=lambda o: o * np.float32(1.5))
    sent = set()

    def kernel(L, X, *rest):
        keys, width = len(L) + len(X), len(rest[0]) // rest[4]
        sent.add((keys, width))
        return (wrong if keys >= 41 and width >= 11 else right)(L, X, *rest)

    report = checked(kernel)
    assert "It fails from head width 11 and 41 keys; it passes at 10, and at 40." in str(report)
    assert {"size": "keys", "fails": 41, "passes_below": 40, "passes_above": None} in json.loads(
        report.to_json()
    )["edges"]
    assert any(keys == 40 and width >= 11 for keys, width in sent)
    assert any(keys >= 41 and width == 10 for keys, width in sent)


@pytest.mark.parametrize(
    ("is_wrong", "words"),
    [
        (lambda L, X, h: len(X) > 20, "fails from 21 feats; it passes at 20."),
        (lambda L, X, h: L.shape[1] == 16 * h, "fails at head width 16, and passes at 15 and at 17."),
        (lambda L, X, h: len(L) == 1, "fails at 1 latent, and passes at 2."),
    ],
)
def test_other_kinds_of_edge(is_wrong, words):
    right, wrong = block(), block(heads=lambda o: -o)
    assert words in str(checked(lambda *a: (wrong if is_wrong(a[0], a[1], a[6]) else right)(*a)))


def test_probes_keep_to_the_limits_and_the_type():
    faulty = WRONG["sliding-window-left-on"]("float16")

    def kernel(L, X, Wq, Wk, Wv, Wo, h):
        assert (len(L), len(Wq), h, L.dtype) == (4, 32, 2, np.float16) and len(X) in (100, 700)
        calls.append(len(X))
        return faulty(L, X, Wq, Wk, Wv, Wo, h)

    calls = []
    report = check(
        kernel, "float16", arrays=True, save_dir=None, n_latents=4, n_feats=[100, 700], heads=2, head_width=16
    )
    assert report.stage == "which keys get weight" and "fails from 704 keys; it passes at 104" in str(report)
    assert "AssertionError" not in str(report) and len(calls) > report.cases


@pytest.mark.parametrize(
    ("name", "mistake", "words"),
    [
        ("feats-use-latents-norm", "norm-wrong", "latents_norm_weight is also applied as feats_norm_weight"),
        ("mask-after-softmax", "mask-wrong", "With every third feat hidden, every weight is"),
        ("latent-keys-lack-positions", "positions-wrong", "With latents_pos switched on"),
        ("norm-bias-before-weight", "norm-wrong", "With latents_norm_bias switched on"),
        ("groups-divide-by-key-heads", "groups-wrong", "With key heads that differ in Wk"),
        ("latents-of-first-item", "batch-mixed", "for item 2"),
        ("qk-norm-across-heads", "norm-wrong", "times larger in turn before their norm"),
    ],
)
def test_the_option_at_fault(name, mistake, words):
    kernel = OPTION_FAULTS[name]
    report = check(kernel("float32"), "float32", block=kernel.block, arrays=True, save_dir=None)
    assert report.mistakes == [mistake] and words in str(report)


def test_an_exception_that_needs_certain_numbers_gets_a_stage_and_one_that_needs_a_size_does_not():
    def overflows(s):
        if (s[..., 8:] > s[..., :8].max(2, keepdims=True) + 100).any():
            raise OverflowError
        return s

    def refuses(k):
        assert k.shape[1] < 20
        return k

    assert checked(block(s=overflows), cases=None).stage == "the scores or the softmax"
    report = checked(block(k=refuses))
    assert report.stage is None and "It fails from 20 keys" in str(report)
    assert "in refuses" in json.loads(report.to_json())["detail"]


def test_one_narrow_step_gets_a_stage_and_narrow_numbers_throughout_do_not():
    one_step = checked(block(s=lambda s: np.float32(s).astype(float)), "float64")
    throughout = checked(lambda *a: block()(*(x.astype(np.float32) for x in a[:6]), a[6]), "float64")
    assert one_step.mistakes == throughout.mistakes == ["narrow-precision"]
    assert one_step.stage is not None and throughout.stage is None


def test_a_mask_that_hides_the_latents_is_not_taken_for_leaving_them_out():
    def kernel(*arguments, mask):
        hides_latents = not mask[-1] and mask.any()
        return fast(*arguments, mask=mask, latents_in_keys=not hides_latents)

    assert checked(kernel, block="mask").mistakes == ["mask-wrong"]


def test_a_fault_of_later_items_is_placed_in_the_batch():
    def kernel(latents, feats, *rest):
        feats = feats.copy()
        feats[1:, :2] = 0
        return fast(latents, feats, *rest)

    assert checked(kernel, block="batch").stage.startswith("the batch")


def test_a_short_pass_says_that_it_is_short():
    assert any("--cases" in line for line in checked(block(), cases=20).not_tried)


def test_the_map_is_printed_only_with_a_pattern():
    assert "the wrong entries (x) lie in latents 7 and up:\n  rows 1-6 " in str(
        checked(block(out=setting(np.s_[6:], 0)))
    )
    assert "(x)" not in str(checked(block(s=lambda s: s / 2)))


def test_the_weights_stand_beside_the_true_ones():
    lines = str(checked(block(s=setting(np.s_[..., 2:3], -np.inf)))).splitlines()
    keys, true, its = (
        [line.split() for line in lines if line.startswith(f"  {word} ")][0]
        for word in ("key", "true", "its")
    )
    assert float(its[keys.index("3")]) == 0 and float(true[keys.index("3")]) == pytest.approx(1 / 13, 0.01)
    assert float(its[keys.index("4")]) == pytest.approx(1 / 12, 0.01)


def saved_run(oracle, forward, dtype, *words, code):
    """With the suite's own cases left out."""
    oracle(
        "generate",
        "cases",
        "--dtype",
        dtype,
        "--format",
        "safetensors",
        "--n-latents",
        "1-70",
        "--n-feats",
        "1-300",
        "--heads",
        "1-3",
        "--head-width",
        "1-20",
        *words,
    )
    Path("outputs").mkdir()
    for path in Path("cases").iterdir():
        if "-probe-" not in path.name:
            path.unlink()
            continue
        tensors = load_file(path)
        arguments = [tensors[name] for name in ("latents", "feats", "Wq", "Wk", "Wv", "Wo")]
        arguments = [x.astype(np.float32) if dtype == "bfloat16" else x for x in arguments]
        heads = 3 if len(tensors["latents"]) == 3 else 2
        save_file({"output": np.ascontiguousarray(forward(*arguments, heads))}, "outputs/" + path.name)
    return oracle("compare", "cases", "outputs", "--dtype", dtype, code=code).stdout


def test_compare_reads_the_probes_that_generate_wrote(oracle):
    text = saved_run(oracle, block(s=setting(np.s_[:, 64:, 256:], -np.inf)), "float32", code=1)
    assert (
        "First wrong stage: which keys get weight" in text
        and "keys 257 and up get no weight for latents 65 and up" in text
    )


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [(Online, "bfloat16"), (Correct, "float16"), (UNUSUAL["centred-keys"], "float32"), (Online, "float64")],
)
def test_correct_code_passes_every_probe(oracle, kernel, dtype):
    assert saved_run(oracle, kernel(dtype), dtype, code=0).startswith("PASS")


def test_probes_count_towards_the_cases(oracle):
    oracle("generate", "cases", "--cases", 40)
    names = [path.name for path in Path("cases").iterdir()]
    assert len(names) == 40 and sum("-probe-" in name for name in names) == 10


def rounded_case(dtype, query_size=1):
    tensors = random_tensors(16, 300, 256)
    tensors["Wq"] *= query_size
    return *(x.astype(dtype).astype(np.float32) for x in tensors.values()), 4


@pytest.mark.parametrize("seed", range(3))
def test_weights_masked_after_the_softmax_are_not_taken_for_padding(seed):
    case = rounded_case(bfloat16)
    mask = np.random.default_rng(seed).random(300) > 0.3
    output = block(p=lambda p: p * np.append(mask, [True] * 16))(*case).astype(bfloat16)
    report = compare(output, *case, "bfloat16", mask=mask)
    assert report.verdict == "fail" and set(report.mistakes) <= {"mask-wrong"}


@pytest.mark.parametrize("change", [{"s": np.arcsinh}, {"p": lambda p: 0.9 * p + 0.1 / 316}])
def test_small_scores_do_not_tell_a_scale_from_other_ways_to_even_out_the_weights(change):
    case = rounded_case(bfloat16, query_size=0.3)
    report = compare(block(**change)(*case).astype(bfloat16), *case, "bfloat16")
    assert (report.verdict, report.mistakes) == ("fail", [])


def test_a_cap_is_solved_for_on_one_large_case():
    case = rounded_case(np.float32)
    report = compare(block(s=lambda s: 5 * np.tanh(s / 5))(*case), *case, "float32")
    assert report.mistakes == ["scores-capped"]


def test_a_transposed_output_is_told_so_and_gets_no_stage():
    report = checked(block(out=np.transpose))
    assert str(report).splitlines()[1].endswith("Transposed, that output is right.") and report.stage is None


def test_another_wrong_shape_is_named_first():
    cause = str(checked(block(out=lambda x: np.vstack([x, x])))).splitlines()[1]
    assert "returned the wrong shape" in cause and "Transposed" not in cause


def test_a_square_transposed_output_is_told_so():
    rng = np.random.default_rng(0)
    case = [*rng.normal(size=(6, 8, 8)), 2]
    assert "Transposed, that output is right" in str(compare(fast(*case).T, *case, "float64"))
    assert "Transposed" not in str(compare(-fast(*case), *case, "float64"))
