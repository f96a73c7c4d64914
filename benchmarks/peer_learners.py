"""Peer implementations of Q-learning: `peer_learners.py METHOD MODEL.npz` prints updates per second.

Each peer runs on one core with alpha 0.1, epsilon 0.3 and gamma 0.99. Compilation is not timed.
"""

import os
import sys
import time

import numpy as np

ALPHA, EPSILON, GAMMA = 0.1, 0.3, 0.99


def pad_transitions(model):
    """Return next states, cumulative probabilities and rewards, each (n_states, n_actions, branching)."""
    offsets = model["offsets"].astype(np.int64)
    slots = offsets[:-1, None] + np.arange(np.diff(offsets).max())
    entries = np.minimum(slots, offsets[1:, None] - 1)
    cumulative = np.where(slots < offsets[1:, None] - 1, model["probability"][entries].cumsum(axis=1), 1)
    columns = (model["next_state"][entries].astype(np.int32), cumulative, model["reward"][entries])
    return [column.reshape(model["n_states"], model["n_actions"], -1) for column in columns]


def make_numba_learner(model):
    import numba

    @numba.njit(inline="always")
    def advance_xorshift(rng):
        rng ^= rng << np.uint64(13)
        rng ^= rng >> np.uint64(7)
        return rng ^ (rng << np.uint64(17))

    @numba.njit(error_model="numpy")
    def run_steps(next_states, thresholds, reward, starts, limit, steps):
        """One tight loop, in which a single 64-bit draw gives 16 + 16 + 32 bits for the three choices."""
        n_states, n_actions, _ = next_states.shape
        q, state, length = np.zeros((n_states + 1, n_actions)), starts[0], 0
        rng, shift, mask = np.uint64(88172645463325252), np.uint64(16), np.uint64(0xFFFF)
        for _ in range(steps):
            rng, action = advance_xorshift(rng), np.uint64(0)
            if rng & mask < np.uint64(EPSILON * 2**16):
                action = (rng >> shift & mask) * np.uint64(n_actions) >> shift
            else:
                for other in range(np.uint64(1), np.uint64(n_actions)):
                    if q[state, other] > q[state, action]:
                        action = other
            branch = np.uint64(0)
            while rng >> np.uint64(32) >= thresholds[state, action, branch]:
                branch += np.uint64(1)
            next_state = next_states[state, action, branch]
            best = q[next_state, 0]
            for other in range(np.uint64(1), np.uint64(n_actions)):
                best = max(best, q[next_state, other])
            q[state, action] += ALPHA * (reward[state, action, branch] + GAMMA * best - q[state, action])
            state, length = next_state, length + 1
            if next_state == n_states or length == limit:
                rng = advance_xorshift(rng)
                state, length = starts[(rng >> np.uint64(32)) * np.uint64(len(starts)) >> np.uint64(32)], 0
        return q

    next_states, cumulative, reward = pad_transitions(model)
    tables = next_states.astype(np.uint32), (cumulative * 2**32).astype(np.uint64), reward
    starts = np.flatnonzero(model["start"]).astype(np.uint32)
    return lambda steps: run_steps(*tables, starts, int(model["step_limit"]), steps)


def make_jax_learner(model):
    import jax
    import jax.numpy as jnp

    next_states, cumulative, reward = map(jnp.asarray, pad_transitions(model))
    starts, limit = jnp.flatnonzero(model["start"]), int(model["step_limit"])
    (n_states, n_actions, _), chunk = next_states.shape, 20_000

    def step(carry, draws):
        q, state, length = carry
        action = jnp.where(draws[0] < EPSILON, (draws[1] * n_actions).astype(int), q[state].argmax())
        branch = (draws[2] > cumulative[state, action]).sum()
        next_state = next_states[state, action, branch]
        q = q.at[state, action].add(
            ALPHA * (reward[state, action, branch] + GAMMA * q[next_state].max() - q[state, action])
        )
        done = (next_state == n_states) | (length + 1 == limit)
        return (
            q,
            jnp.where(done, starts[(draws[3] * len(starts)).astype(int)], next_state),
            jnp.where(done, 0, length + 1),
        ), None

    scan = jax.jit(
        lambda carry, seed: jax.lax.scan(step, carry, jax.random.uniform(jax.random.key(seed), (chunk, 4)))[0]
    )

    def run_steps(steps):
        carry = (jnp.zeros((n_states + 1, n_actions)), starts[0], jnp.int32(0))
        for seed in range(steps // chunk):
            carry = scan(carry, seed)
        jax.block_until_ready(carry)

    return run_steps


def make_mdplib_learner(model):
    """mdplib has no episodes, so a terminal transition leads to a start state. Its epsilon decays from 1."""
    from mdp._core import _mdp_core as core

    n_states, starts = int(model["n_states"]), np.flatnonzero(model["start"])
    pairs = np.repeat(np.arange(len(model["offsets"]) - 1), np.diff(model["offsets"]))
    next_state = np.where(model["next_state"] == n_states, starts[pairs % len(starts)], model["next_state"])
    rows = np.column_stack(
        [*divmod(pairs, model["n_actions"]), next_state, model["probability"], model["reward"]]
    )
    index = core.build_transition_index(rows)
    return lambda steps: core.qlearning_cpp(rows, index, n_states, GAMMA, EPSILON, ALPHA, starts[0], steps, 0)


METHODS = {"numba loop": make_numba_learner, "JAX lax.scan": make_jax_learner, "mdplib": make_mdplib_learner}


def main(method, model):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    run_steps, steps = METHODS[method](dict(np.load(model))), 20_000
    run_steps(steps)
    while True:
        start_time = time.process_time()
        run_steps(steps)
        if (seconds := time.process_time() - start_time) > 0.5:
            print(steps / seconds)
            return
        steps *= 3


if __name__ == "__main__":
    main(*sys.argv[1:])
