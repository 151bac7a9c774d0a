"""The name that `check` should give each wrong implementation. The labels are model-labelled."""

from wrong import WRONG

BY_KIND = {
    "scale": "scale",
    "tile-dropped": "tile-dropped",
    "padding-attended": "padding-attended",
    "narrow-type": "narrow-precision",
    "softmax-range": "softmax-range",
    "heads-interleaved": "heads-interleaved",
    "head-reshape": "heads-reshaped",
    "weight-transposed": "weight-transposed",
    "state": "state-between-calls",
    "latents-not-in-kv": "latents-not-in-kv",
    "causal-mask": "causal-mask",
    "residual-missing": "residual-missing",
    "softmax-axis": "softmax-axis",
    "online-rescale": "online-softmax",
    "truncation": "truncated",
    "early-rounding": "rounded-early",
}
BY_NAME = {
    "key-limit": "keys-capped",
    "heads-ignored": "heads-ignored",
    "kv-swapped": "kv-swapped",
    "keys-reused-as-values": "weight-wrong",
    "feats-not-in-kv": "feats-not-in-kv",
    "first-feat-skipped": "key-dropped",
    "residual-before-projection": "residual-wrong",
    "residual-added-per-head": "residual-wrong",
    "residual-from-queries": "residual-wrong",
    "output-projection-missing": "projection-missing",
    "epsilon-in-denominator": "softmax-epsilon",
    "narrow-value-accumulator": "narrow-accumulator",
    "narrow-softmax-sum": "narrow-accumulator",
    "fused-kv-read-per-head": "fused-qkv-layout",
    "splits-averaged": "split-merge",
    "scores-soft-capped": "scores-capped",
    "dropout-left-on": "not-deterministic",
}


def acceptable_names(name):
    """Empty for a mistake that the catalogue does not hold, which must get no name."""
    if name == "scale-cached-by-width":  # In one process, only the wrong scale can be seen.
        return {"scale", "state-between-calls"}
    return {BY_NAME.get(name, BY_KIND.get(WRONG[name].kind))} - {None}


def dtype_of(mode):
    return None if mode == "statement" else mode


# For unlisted.py: the one name that a fault may get. Any other fault may get none.
UNLISTED_NAMES = {
    "PaddedLanesInVariance": "norm-wrong",
    "RmsWeightPlusOne": "norm-wrong",
    "KeyNormSpansAllHeads": "norm-wrong",
    "HeadAxisInnermost": "heads-interleaved",
    "CausalFlagLeftOn": "causal-mask",
    "SoftCapLeftOn": "scores-capped",
    "Exp2WithoutLog2e": "scale",
    "ResidualBufferReused": "residual-wrong",
    "MaskReadAsLength": "mask-wrong",
    "MaskTiledOverHeads": "mask-wrong",
    "QueryBiasMissesScale": "bias-wrong",
    "PositionsLeakIntoValues": "positions-wrong",
    "PositionIdsWrapInOneByte": "positions-wrong",
    "GroupIndexDividesByKvHeads": "groups-wrong",
    "SampleOffsetOmitsLatents": "batch-mixed",
}
