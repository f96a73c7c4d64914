import sys

from benchmarks.results import print_results
from benchmarks.soak import measure

print_results(measure(*map(float, sys.argv[1:])))
