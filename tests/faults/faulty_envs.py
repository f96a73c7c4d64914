"""A plugin module with a simulator that injects faults."""

import os
import signal
import time
from typing import Literal

import gymnasium
from gymnasium.spaces import Discrete


class Faulty(gymnasium.Env):
    observation_space = action_space = Discrete(2)

    def __init__(
        self, fault: Literal["raises", "crashes", "exits", "hangs", "leaks", "forks", "waits"] = "raises"
    ):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if self.fault == "raises":
            raise RuntimeError("injected fault \0\udc80")
        if self.fault == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "exits":
            raise SystemExit(3)
        if self.fault == "forks":
            self.fault = "hangs" if os.fork() else "leaks"
        leaked_buffers = []
        while self.fault in ("hangs", "leaks") or not os.path.exists("go"):  # noqa: PTH110
            if self.fault == "leaks" and len(leaked_buffers) < 40:
                leaked_buffers.append(b"x" * 2**25)
            time.sleep(0.01)
        return 1, float(action), True, False, {}


gymnasium.register("Faulty-v0", entry_point=Faulty)
