"""RaMDP (Petrik et al., 2016) and Pi<=b-SPIBB (Laroche et al., 2019), on the maximum-likelihood MDP."""

import numpy as np

from benchmarks.logs.reference_mdps import ReferenceMdp
from benchmarks.logs.scenarios import SampledRows

RAMDP_KAPPAS = (0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
"""In standard deviations of the rewards."""
SPIBB_THRESHOLDS = (1, 2, 3, 5, 7, 10, 20, 50)


def fit_peer_policies(rows: SampledRows, mdp: ReferenceMdp) -> dict[str, list[np.ndarray]]:
    """Return each peer's action probabilities for each setting. SPIBB is given the true behaviour policy."""
    n_states, n_actions = mdp.shape
    transitions, rewards = np.zeros((n_states, n_actions, n_states + 1)), np.zeros(mdp.shape)
    np.add.at(transitions, (rows.state, rows.action, rows.next_state), 1)
    np.add.at(rewards, (rows.state, rows.action), rows.reward)
    counts = transitions.sum(axis=2)
    divisor = np.maximum(counts, 1)
    discounted = min(mdp.gamma, 0.9999) * transitions[..., :-1] / divisor[..., None]
    rewards /= divisor

    def iterate_policy(rewards: np.ndarray, is_bootstrapped: np.ndarray, retained: np.ndarray) -> np.ndarray:
        """Bootstrapped pairs keep at most `retained` probability, and only while no free pair is better."""
        policy = mdp.behaviour
        for _ in range(30):
            system = np.eye(n_states) - np.einsum("sa,sat->st", policy, discounted)
            q = rewards + discounted @ np.linalg.solve(system, (policy * rewards).sum(axis=1))
            order = np.argsort(np.where(counts > 0, -q, np.inf), axis=1, kind="stable")
            capacity = np.take_along_axis(np.where(is_bootstrapped, retained, 1), order, axis=1)
            improved = np.zeros(mdp.shape)
            np.put_along_axis(
                improved, order, np.diff(np.minimum(capacity.cumsum(axis=1), 1), prepend=0), axis=1
            )
            improved[~counts.any(axis=1)] = np.eye(n_actions)[mdp.baseline_policy[~counts.any(axis=1)]]
            if np.allclose(improved, policy):
                break
            policy = improved
        return policy

    penalty, no_mass = rows.reward.std() / np.sqrt(divisor), np.zeros(mdp.shape)
    return {
        "RaMDP": [iterate_policy(rewards - kappa * penalty, counts == 0, no_mass) for kappa in RAMDP_KAPPAS],
        "SPIBB": [
            iterate_policy(rewards, counts < threshold, mdp.behaviour) for threshold in SPIBB_THRESHOLDS
        ],
    }
