import asyncio

import pytest

from tailrace import Settings
from tailrace.db import open_database


@pytest.fixture
def database(tmp_path, database_url):
    opened = open_database(Settings(data=tmp_path, database_url=database_url, _env_file=None))
    yield opened
    asyncio.run(opened.close())
