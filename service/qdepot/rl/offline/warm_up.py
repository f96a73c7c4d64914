"""Compiles the kernels that only offline learning uses."""

import numpy as np

from qdepot.rl.arrays import TERMINAL
from qdepot.rl.offline.association import Covariate
from qdepot.rl.offline.config import OfflineConfig
from qdepot.rl.offline.cross_fitting import estimate_selection_bias
from qdepot.rl.offline.learner import OfflineProblem, fit_policy
from qdepot.rl.offline.logged_rows import LoggedRows
from qdepot.rl.offline.preparation import prepare_log


def compile_offline_kernels() -> None:
    state, action = np.zeros(200, np.int32), np.arange(200, dtype=np.int32) % 2
    next_state = np.resize(np.array([0, 0, TERMINAL], np.int32), 200)
    covariates = {"parity": Covariate.from_levels(action, is_ordered=True)}
    rows = LoggedRows(
        2, state, action, next_state, np.sin(np.arange(200)), np.ones(1), 0.9, covariates=covariates
    )
    fit = fit_policy(OfflineProblem(prepare_log(rows, OfflineConfig()).training, np.full((1, 1), 0.5)))
    estimate_selection_bias(fit, seed=0)
