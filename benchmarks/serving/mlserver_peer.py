"""The same table as an MLServer runtime."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Policy(MLModel):
    async def load(self) -> bool:
        self.actions = np.load("q.npy").argmax(axis=1)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        actions = self.actions[NumpyCodec.decode_input(payload.inputs[0])]
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("action", actions)])
