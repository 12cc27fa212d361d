import pytest
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

import fsauc_dist
from fsauc_dist.engines.ray import embedded_ray
from tests.helpers import numbers


class LoseTwoWorkers(FIFOScheduler):
    lost, failures = 0, None

    def on_trial_result(self, tune_controller, trial, result):
        if self.lost < 2 and result["progress"] == 2 + 4 * self.lost:
            self.lost += 1
            ray.kill(trial.temporary_state.ray_actor)
        return self.CONTINUE

    def on_trial_error(self, tune_controller, trial):
        self.failures = trial.num_failures


@pytest.mark.cluster
def test_a_lost_trial_is_retried_and_a_wrong_one_is_given_up():
    scheduler, space = LoseTwoWorkers(), {"l2": tune.grid_search([0.01, -1])}
    with embedded_ray(1), pytest.warns(fsauc_dist.FsaucWarning, match="1 of 2 trials failed"):
        trials = fsauc_dist.sweep(
            numbers(600), space=space, num_samples=1, passes=2, engine="local", scheduler=scheduler
        ).trials
    assert trials.status.tolist() == ["finished", "failed"]
    assert (scheduler.lost, scheduler.failures) == (2, 2)
