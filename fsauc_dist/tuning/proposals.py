"""Which points a sweep tries: those that its searcher proposes, and no fit twice."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import optuna
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch
from ray.tune.search.sample import Domain, Function
from ray.tune.search.variant_generator import generate_variants

from fsauc_dist.tuning.space import FitKey, Point, Space, is_grid
from fsauc_dist.tuning.trial import METRICS

_DRAWS = 100  # for each point that is wanted, after which the space is taken to have no more


def _distinct(points: Iterable[Point], key: FitKey) -> Iterator[Point]:
    seen = set()
    for point in points:
        if (name := key(point)) not in seen:
            seen.add(name)
            yield point


def drawn(space: Space, first: list[Point], samples: int, seed: int, key: FitKey) -> list[Point]:
    """As many points as there are to be trials. As in Tune, a grid is whole in each sample."""
    rng, grid = np.random.default_rng(seed), any(map(is_grid, space.values()))
    draws = (
        spec["config"]
        for _ in range(samples if grid else samples * _DRAWS)
        for _, spec in generate_variants({"config": space}, random_state=rng)
    )
    return list(islice(_distinct(chain(first, draws), key), None if grid else samples))


def generated(generator: Any, experiment: Any, key: FitKey) -> list[Point]:
    """The points of a `BasicVariantGenerator`, which depend on no results."""
    generator.add_configurations(experiment)
    points = []
    while trial := generator.next_trial():
        generator.on_trial_complete(trial.trial_id)
        points.append(trial.config)
    return list(_distinct(points, key))


def default_searcher(space: Space, seed: int, metric: str) -> Any:
    """Optuna, unless there is nothing to choose or the space has what it lacks."""
    if any(is_grid(axis) or isinstance(axis, Function) for axis in space.values()):
        return None
    if not any(isinstance(axis, Domain) for axis in space.values()):
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=6)
    return OptunaSearch(metric=metric, mode=METRICS[metric], sampler=sampler)


class Proposals(Searcher):
    """The `first` points, then the adviser's. A `spare` one takes the place of a repeat."""

    def __init__(
        self, space: Space, adviser: Any, first: list[Point], spare: list[Point], key: FitKey
    ) -> None:
        super().__init__()
        self._space, self._adviser, self._key = space, adviser, key
        self._first, self._spare = iter(first), iter(spare)
        self._seen: set[str] = set()
        self._own: dict[str, Point] = {}  # By trial, the points that the adviser did not propose

    def tried(self, point: Point, result: dict[str, Any] | None) -> None:
        self._seen.add(self._key(point))
        if self._adviser and result:
            varying = {n: point[n] for n, axis in self._space.items() if isinstance(axis, Domain)}
            # Some searchers cannot be told of a point, and none of one outside its space.
            with suppress(NotImplementedError, ValueError, KeyError):
                self._adviser.add_evaluated_point(varying, result[self._adviser.metric])

    def _is_new(self, point: Point) -> bool:
        return self._key(point) not in self._seen

    def suggest(self, trial_id: str) -> Any:
        point = next(filter(self._is_new, self._first), None)
        if point is None and self._adviser:
            advice = self._adviser.suggest(trial_id)
            if advice in (None, Searcher.FINISHED):
                return advice
            if self._is_new(advice := self._space | advice):
                self._seen.add(self._key(advice))
                return advice
            self._adviser.on_trial_complete(trial_id, error=True)  # From which it learns nothing
        if point := point or next(filter(self._is_new, self._spare), None):
            self._seen.add(self._key(point))
            self._own[trial_id] = point
        return point or Searcher.FINISHED

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id not in self._own and "error" not in result:
            self._adviser.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        result = None if error or not result or "error" in result else result
        if trial_id in self._own:
            self.tried(self._own[trial_id], result)
        else:
            self._adviser.on_trial_complete(trial_id, result=result, error=result is None)

    def on_pause(self, trial_id: str) -> None:
        """BOHB's scheduler calls this and the next on its searcher."""
        self._adviser.on_pause(trial_id)

    def on_unpause(self, trial_id: str) -> None:
        self._adviser.on_unpause(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """A sweep resumes from its ledger."""
