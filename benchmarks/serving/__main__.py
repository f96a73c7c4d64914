from benchmarks.results import print_results
from benchmarks.serving import measure

print_results(measure())
