"""Uploads, trains, queries, exports and imports with the client that openapi-python-client generated."""

import io
import sys

from qdepot_client import Client
from qdepot_client.api.actions import get_action, get_actions
from qdepot_client.api.datasets import append_to_dataset, replace_dataset
from qdepot_client.api.tables import export_table, import_table
from qdepot_client.api.training import train
from qdepot_client.models import States, TrainRequest
from qdepot_client.types import File

url, name = sys.argv[1:]
client = Client(url, raise_on_unexpected_status=True, timeout=200)
model_csv = b"state,action,reward,next_state,probability\nhere,a,1,end,1\n"
model_json = b'[{"state": "here", "action": "b", "reward": 2, "next_state": "end", "probability": 1}]'

assert replace_dataset.sync(name, client=client, body=File(io.BytesIO(model_csv))).rows == 1
assert append_to_dataset.sync(name, client=client, body=File(io.BytesIO(model_json))).rows == 2
assert train.sync(client=client, body=TrainRequest(dataset=name, policy=name), wait=180).version == 1
assert get_action.sync(name, client=client, state="here").action == "b"
assert get_actions.sync(name, client=client, body=States(["here"])).actions == ["b"]
exported = export_table.sync_detailed(name, client=client).content
assert import_table.sync(name, client=client, body=File(io.BytesIO(exported))).version == 2
