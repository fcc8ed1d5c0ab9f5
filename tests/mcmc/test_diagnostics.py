import warnings

import numpy as np
import pytest
from fitted import CASES
from matplotlib import pyplot
from scipy import signal

import hbstan as hb
from hbstan.mcmc import sampling
from hbstan.mcmc.diagnostics import STRICT, Diagnostics, with_trajectory_checks


@pytest.mark.parametrize(("correlation", "ok"), [(0.5, True), (0.95, False)])
def test_e_bfmi_of_an_autoregression(correlation, ok):
    """It is 2 * (1 - correlation). Over 100,000 draws, the correlation's standard error is under 0.003."""
    energy = signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(2, 100_000)))
    checked = with_trajectory_checks(Diagnostics("nuts"), energy, np.zeros(energy.shape, bool), STRICT)
    assert checked.e_bfmi == pytest.approx(2 * (1 - correlation), abs=2 * 4.5 * 0.003) and checked.ok == ok


def test_trees_that_are_cut_short_fail_the_fit(monkeypatch, fitted):
    assert fitted("rates").diagnostics().share_at_depth_limit == 0 and fitted("rates").diagnostics().e_bfmi > 0.3
    shallow = sampling.Attempt(250, 0.9, depth=2)
    for name, value in {"WHITENED": shallow, "ADAPTIVE": shallow, "CAREFUL": ()}.items():
        monkeypatch.setattr(sampling, name, value)
    with pytest.warns(hb.ConvergenceWarning, match="limit on tree depth"):
        CASES["rates"].fit(random_state=1)


def test_a_failed_fit_warns_once_at_each_place_that_uses_it(tmp_path):
    with pytest.warns(hb.ConvergenceWarning):
        model = CASES["rates"].fit(random_state=1, n_draws=40)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pyplot.close(model.plot("funnel").figure)
        model.report(tmp_path / "page.html")
    assert [each.filename for each in caught if each.category is hb.ConvergenceWarning] == [__file__] * 2
