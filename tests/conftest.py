import functools

import pytest
from fitted import CASES

from hbstan.cli.main import main
from hbstan.engine.build import build_all, executable


@functools.cache
def build_programs():
    return list(build_all())


@pytest.fixture(scope="session")
def programs():
    """For tests that sample in other processes."""
    return build_programs()


@pytest.fixture(scope="session", autouse=True)
def programs_on_first_use():
    """Building them side by side is quicker than one by one, and a test that samples nothing builds nothing."""

    def built(program):
        build_programs()
        return executable(program)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hbstan.engine.run.executable", built)
        yield


@pytest.fixture(scope="session")
def fitted():
    return functools.cache(lambda name: CASES[name].fit(random_state=1))


@pytest.fixture
def file(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
