"""The catalogue with the plugin environments.

Import it in a conftest.py, before a test module imports the simulators:
it records what that import registers.
"""

from qdepot.catalogue.catalogue import Catalogue

CATALOGUE = Catalogue(["tests.support.simulators"])
