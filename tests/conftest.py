import functools
from pathlib import Path

import pytest
from fitted import CASES

from hbstan.cli.main import main
from hbstan.engine.build import build, build_all, executable
from hbstan.engine.programs import Program
from hbstan.paths import bundled

PLAIN_PROGRAMS = [*(bundled("stan") / "plain").glob("*.stan"), *(Path(__file__).parent / "stan").glob("*.stan")]


@functools.cache
def build_programs():
    return list(build_all())


@functools.cache
def build_plain_programs():
    return build(list(map(Program, PLAIN_PROGRAMS)))


@pytest.fixture(scope="session")
def programs():
    """For tests that sample in other processes."""
    return build_programs()


@pytest.fixture(scope="session", autouse=True)
def programs_on_first_use():
    """Building them side by side is quicker than one by one, and a test that samples nothing builds nothing."""

    def built(program):
        if program in PLAIN_PROGRAMS:
            build_plain_programs()
        else:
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
