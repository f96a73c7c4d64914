from qdepot.serving.outage_store import OutageStore
from qdepot.serving.table_cache import TableCache
from tests.support.storage import open_migrated_database, store_version


def test_cache_stays_within_capacity_and_evicts_the_least_recently_used_table(database_url):
    database = open_migrated_database(database_url)
    first, second, third = (store_version(database, "p", 10_000) for _ in range(3))
    cache = TableCache(database, 1_100_000, OutageStore(database, 1_100_000))
    for ref in (first, second, first, third):
        cache.load_table(ref)
    assert cache.size_bytes <= cache.capacity_bytes
    assert [cache.get_cached(ref) is not None for ref in (first, second, third)] == [True, False, True]
