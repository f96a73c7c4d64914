"""Plugin environments for tests. Importing this package registers them."""

from tests.support.simulators import dynamics, gym_spaces, interfaces, models

__all__ = ["dynamics", "gym_spaces", "interfaces", "models"]
