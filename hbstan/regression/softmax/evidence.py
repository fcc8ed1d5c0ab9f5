"""The marginal likelihood of a softmax regression: of the rows' classes, given their features."""

import numpy as np
from scipy.special import log_softmax

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.mcmc.evidence import Evidence, bridged, no_evidence
from hbstan.priors import PositivePrior
from hbstan.regression.likelihoods import Softmax
from hbstan.regression.softmax.fit import SoftmaxFit
from hbstan.regression.softmax.problem import INTERCEPT_SCALE


def of_softmax(fit: SoftmaxFit, prior: PositivePrior | float) -> Evidence:
    is_learnt = isinstance(prior, PositivePrior)
    if is_learnt and fit.run.diagnostics.method == "laplace":
        no_evidence('the scale is a point estimate. Fit with method="hmc"')
    if fit.training_data is None:
        no_evidence("it needs the training rows, which are saved only with include_data=True, and never for words")
    x, centre, counts, scale_of = fit.textbook("", lambda what: no_evidence(f"the prior adapts to {what}"))
    basis, scales = Softmax(counts).basis, len(fit.narrowings)
    coef = np.concatenate([fit.draws.coef, fit.draws.effects], axis=1) @ basis
    coef[:, 0] += centre @ coef[:, 1 : 1 + len(centre)]

    def sds(log_scale: Array) -> Array:
        return np.column_stack([np.full(len(log_scale), INTERCEPT_SCALE), np.exp(log_scale)[:, scale_of]])[..., None]

    # A coefficient that the data say little of widens with its scale. Dividing that out makes the draws more Gaussian.
    log_scale = np.log(fit.draws.scale)
    typical = sds(log_scale.mean(axis=0, keepdims=True))
    power = (coef.var(axis=0) / typical**2).clip(0, 1)

    def log_density(points: Array) -> Array:
        log_scale = points[:, :scales] if is_learnt else np.full((len(points), scales), np.log(fit.draws.scale[0, 0]))
        sd = sds(log_scale)
        stretch = (sd / typical) ** power
        own = points[:, scales * is_learnt :].reshape(-1, *coef.shape[1:]) * stretch
        density = (np.log(stretch / sd / np.sqrt(2 * np.pi)) - (own / sd) ** 2 / 2).sum(axis=(1, 2))
        for block in blocks(len(own), counts.size, budgets.PRODUCT_CELLS):
            logits = (own[block, :1] + x @ own[block, 1:]) @ basis.T
            density[block] += (log_softmax(logits, axis=2) * counts).sum(axis=(1, 2))
        if isinstance(prior, PositivePrior):
            density += prior.log_density(log_scale + np.log(fit.narrowings)).sum(axis=1)
        return density

    points = (coef / (sds(log_scale) / typical) ** power).reshape(len(coef), -1)
    points = np.hstack([log_scale[:, : scales * is_learnt], points])
    return bridged(points, log_density, fit.settings, most=budgets.EVIDENCE_DRAWS.count_for(counts.size))
