from tests.support.frontends import server, shop  # noqa: F401
