"""Direct access to storage, without a running service."""

import numpy as np

from qdepot.policy.qtable import QTable
from qdepot.registry.retraining import open_database
from qdepot.spaces.encoder import Encoder
from qdepot.spaces.features import IntegerFeature
from qdepot.storage import versions
from qdepot.storage.migrate import migrate_database


def open_migrated_database(url):
    migrate_database(database := open_database(url))
    return database


def make_table(state_count):
    table = QTable.create_empty(Encoder((IntegerFeature(state_count),)), Encoder((IntegerFeature(2),)))
    return table.with_q_values(np.ones((state_count, 2)))


def store_version(database, policy, state_count):
    with versions.stage_version(database, make_table(state_count)) as staged, database.write() as tx:
        return versions.get_version_ref(tx, policy, versions.insert_version(tx, policy, staged))
