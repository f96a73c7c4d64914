import importlib
import pkgutil

from numba.extending import is_jitted

from qdepot import rl
from qdepot.training import warm_up
from tests.support import mdps


def count_compiled_signatures():
    modules = pkgutil.walk_packages(rl.__path__, "qdepot.rl.")
    members = (value for module in modules for value in vars(importlib.import_module(module.name)).values())
    kernels = {value for value in members if is_jitted(value) and value.stats.cache_path}
    return {f"{kernel.__module__}.{kernel.__name__}": len(kernel.signatures) for kernel in kernels}


def test_training_compiles_nothing_after_warm_up(train, algorithm):
    list(warm_up.compile_kernels())
    expected = count_compiled_signatures()
    assert [name for name, count in expected.items() if not count] == []
    models = mdps.make_gambler_mdp(goal=20), mdps.make_gridworld_mdp(["S.G"]), mdps.make_random_mdp(3, 2, 2)
    for mdp in models:
        for request in ({"steps": 99, "gamma": 0}, {"episodes": 1, "epsilon": 1, "alpha": 1}):
            result = train(mdp, algorithm=algorithm, **request)
            baseline = train(mdp, previous=result.table, steps=1, gamma=1 if mdp.can_terminate else 0.5)
            result.compare(baseline.table)
    assert count_compiled_signatures() == expected
