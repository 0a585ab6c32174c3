from tests.runtime.double.hooks import install

install()
