from contextlib import closing

import pytest

from tests.support.engines import engine_on
from tests.support.redis_servers import RedisServer, redis_cluster


@pytest.fixture
def new_engine(cleanup, ledger, clock):
    """On the fake clock, unless it is given `clock=None`."""

    def make(ledger=ledger, clock=clock, **options):
        return cleanup.enter_context(closing(engine_on(ledger, clock, **options)))

    return make


@pytest.fixture
def server(tmp_path):
    with closing(RedisServer(tmp_path)) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes
