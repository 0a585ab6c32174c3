from tests.jit.conftest import cache_dir, templates  # noqa: F401
