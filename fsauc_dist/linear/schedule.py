"""FSAUC's stages: how many, and each one's step size and radii."""

import math
from typing import NamedTuple

CONFIDENCE = math.log(12 / 0.1)  # ℓ = ln(12/δ)


class Stage(NamedTuple):
    step: float  # η
    ball: float  # r, for (w, a, b) about the stage's start
    dual_ball: float  # D, for α
    boost: float = 1.0  # The step of a, b and α over that of w


def stage_count(n: int) -> int:
    """m = ⌊½ log₂(2n / log₂ n)⌋ − 1, and at least 1.

    >>> stage_count(1_000_000)
    7
    """
    return max(1, int(math.log2(2 * n / math.log2(max(n, 2))) / 2) - 1)


def halving(first: float, m: int) -> list[float]:
    return [first / 2**k for k in range(m)]


def default_steps(
    m: int, n0: float, p: float, R: float, mean_squared_norm: float, whitened: bool, sparse: bool
) -> list[float]:
    """Stable at the first stage, and small enough at the last to average most of the noise."""
    natural = 1 / (p * (1 - p) * n0)  # A stage of such steps forgets its start, if whitened.
    settled = 2 ** (m - 1) * natural / 8
    norm2 = max(mean_squared_norm, 1e-12)
    # Within a small L1 ball, longer steps would only bounce from face to face.
    confined = 2 ** (m - 1) * R / math.sqrt(norm2 * n0)
    if whitened:
        return halving(min(0.5 / norm2, settled, confined), m)
    first = min(0.25 / norm2, 100 * settled, confined)
    # Wide rows force a short first step, and halving it would freeze the later stages. Falling as
    # 1/k gives every stage's rows the same say. Rare sparse terms learn far more slowly.
    floor = min(first, natural * (50 if sparse else 0.5))
    return [max(step, floor / k) for k, step in enumerate(halving(first, m), 1)]


def boosted(stage: Stage, n0: float, p: float) -> Stage:
    """Let a, b and α settle early in the stage, however short a step wide rows force on w.

    If they lag, w overshoots along q, and on well-separated classes each stage undoes the last.
    """
    return stage._replace(boost=max(1.0, 3 / (p * (1 - p) * n0 * stage.step)))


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
