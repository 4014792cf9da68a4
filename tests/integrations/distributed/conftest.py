from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    from tests.integrations.distributed.world import World

    with World(4, tmp_path_factory.mktemp("world")) as world:
        yield world
