"""FSAUC's stages: how many, and each one's step size and radii."""

import math
from typing import NamedTuple

CONFIDENCE = math.log(12 / 0.1)  # ℓ = ln(12/δ)


class Stage(NamedTuple):
    step: float  # η
    ball: float  # r, for (w, a, b) about the stage's start
    dual_ball: float  # D, for α
    boost: float = 1.0  # The step of a, b and α over that of w
    batch: int = 1  # Rows for each step of the dense terms
    settling: int = 0  # The first rows, whose iterates are left out of the stage's mean


def stage_count(n: int) -> int:
    """m = ⌊½ log₂(2n / log₂ n)⌋ − 1, and at least 1.

    >>> stage_count(1_000_000)
    7
    """
    return max(1, int(math.log2(2 * n / math.log2(max(n, 2))) / 2) - 1)


def halving(first: float, m: int) -> list[float]:
    return [first / 2**k for k in range(m)]


def default_steps(
    m: int, n0: int, p: float, first: float, fall: float | None, sparse: bool
) -> list[float]:
    """From a `first` step that is stable. If whitened, they `fall` by at most this factor.

    The first stage solves its own rows. Steps that then fall as 1/k give each stage's rows the same
    say, but directions that are not whitened need longer ones, and rare sparse terms far longer.
    """
    natural = 1 / (4 * p * (1 - p) * n0)  # If whitened, a stage of these leaves 1/e of its start.
    first = min(first, 25 * 2**m * natural)
    if sparse or fall is None:
        floor = min(first, natural * (200 if sparse else 2))
        return [max(step, floor / k) for k, step in enumerate(halving(first, m), 1)]
    return [min(first, max(first * fall**k, 1.05 * natural / (k + 0.5))) for k in range(m)]


def batched(stage: Stage, p: float, squared_norm: float, widest: float, most: int) -> Stage:
    """As many rows as can share a gradient and go at most half-way along any direction."""
    step = min(stage.step, 1 / max(squared_norm, 1e-12))  # The cap holds longer ones to about this.
    batches = math.ceil(most * 8 * p * (1 - p) * step * widest)
    return stage._replace(batch=math.ceil(most / max(batches, 1)))


def settled(stage: Stage, number: int, n0: int, p: float, whitened: bool) -> Stage:
    """Let a, b and α keep up, however short a step wide rows force on w.

    If they lag, w overshoots along q, and on well-separated classes each stage undoes the last.
    After its first stage a whitened w has little way to go. They then fall as 1/k too, or they
    would follow any drift in the rows.
    """
    reach = 4 * p * (1 - p) * n0 * stage.step
    boost = max(1.0, (2 / (number + 0.5) if whitened and number else 12) / reach)
    # Under short steps, the mean of the whole stage would waste its later rows.
    return stage._replace(boost=boost, settling=int(0.95 * n0) if whitened and reach < 2 else 0)


def stages(
    m: int, n0: float, p: float, R: float, kappa: float, steps: list[float] | None
) -> list[Stage]:
    """The schedule for stages of n0 rows, with these steps or else the paper's."""
    r = 2 * R * math.sqrt(1 + 2 * kappa**2)
    D = 2 * math.sqrt(2) * kappa * r
    beta = 1 + 8 * kappa**2
    G = max(
        (1 + 4 * kappa) * kappa * (R + 1),
        2 * kappa * (2 * R + 1 + 2 * R * kappa),
        2 * kappa * (4 * kappa * R + 11 * R + 1),
    )
    xi = min(p, 1 - p) - math.sqrt(2 * CONFIDENCE / n0)
    deviation = kappa * (1 + 2 * kappa) * (2 + math.sqrt(2 * CONFIDENCE))
    schedule = []
    for k in range(m):
        eta = math.sqrt(beta / (3 * n0)) * r / G if steps is None else steps[k]
        schedule.append(Stage(eta, r, D))
        r /= 2
        if xi > 0:
            D = 2 * math.sqrt(2) * (kappa * r + 2 * deviation * R / math.sqrt(xi * n0))
            beta = 1 + 8 * kappa**2 + 32 * deviation**2 / xi
        else:  # Normal with rare positives: only Ω₂ bounds α.
            D = math.inf
    return schedule
