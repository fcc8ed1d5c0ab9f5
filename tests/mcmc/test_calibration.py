import pytest
from calibrate import JOBS, calibrate, uniformity

from hbstan.engine import build
from hbstan.paths import bundled

pytestmark = pytest.mark.slow
REPLICATIONS = 200  # enough to catch a wrong Jacobian, as the last test shows
# These take from half a second to three for each replication. scripts/calibrate.py gives them the full number.
COSTLY = ("tiers", "neural", "structured", "nested_regression", "softmax_regression", "multilevel")
FEWER_REPLICATIONS = {name: 100 for name in JOBS if name.startswith(COSTLY)} | {"kinds": 50}
QUICK = {"defaults": False, "n_draws": 400, "n_chains": 2}


@pytest.mark.parametrize("name", JOBS)
def test_ranks_are_uniform(name):
    assert uniformity(calibrate(name, FEWER_REPLICATIONS.get(name, REPLICATIONS), **QUICK)).min() > 1e-4


def test_a_wrong_jacobian_is_caught(tmp_path, monkeypatch):
    right, wrong = "target += 0.5 * sum(log(variance));", "target += sum(log(variance));"
    source = (bundled("stan") / "dirichlet_multinomial.stan").read_text()
    assert right in source
    (tmp_path / "wrong.stan").write_text(source.replace(right, wrong))
    binary = build.executable(tmp_path / "wrong.stan")
    monkeypatch.setattr("hbstan.engine.run.executable", lambda _: binary)
    assert uniformity(calibrate("counts", REPLICATIONS, **QUICK))["concentration"] < 1e-4
