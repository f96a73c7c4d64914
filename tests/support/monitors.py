"""A training monitor that records its calls."""

import io

import numpy as np

from qdepot.rl.monitor import Monitor


class RecordingMonitor(Monitor):
    def __init__(self, checkpoint=None):
        self.initial_checkpoint, self.fractions, self.checkpoints = checkpoint, [], []

    def report_progress(self, fraction, curve):
        self.fractions.append(fraction)

    def offer_checkpoint(self, make):
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **make())
        self.checkpoints.append(dict(np.load(io.BytesIO(file.getvalue()))))
