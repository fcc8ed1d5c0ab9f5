"""Sample a population, with any tiers, in Stan."""

from typing import Any

import numpy as np

from hbstan.arrays import Array, distinct, evenly
from hbstan.mcmc import sampling
from hbstan.mcmc.draws import Run
from hbstan.pooling.beta import BETA
from hbstan.pooling.dirichlet.hyperparameters import node_data
from hbstan.pooling.dirichlet.rising import pooled_nodes
from hbstan.pooling.dirichlet.whitening import WELL_DETERMINED
from hbstan.pooling.gamma import GAMMA
from hbstan.pooling.groups.draws import GroupDraws, Watch
from hbstan.pooling.groups.pilot import Pilot, find_pilot
from hbstan.pooling.groups.problem import Problem

_MOST_CHILDREN = 32  # that shape the base's map


def sample(problem: Problem, watch: Watch, settings: sampling.Settings) -> tuple[GroupDraws, Run]:
    pilot, prior = find_pilot(problem), problem.prior
    data = stan_data(problem, pilot)

    def drawn(output: sampling.Output) -> GroupDraws:
        linked, log_concentration = output["linked"], output["log_concentration"]
        if not prior.learns_concentration:
            log_concentration = np.full(log_concentration.shape, prior.fixed_log_concentration)
        return GroupDraws(linked, output.get("coef", linked[:, :0]), log_concentration)

    plain = not data["N"] and prior.learns_concentration and pilot.free_sd[-1] < WELL_DETERMINED
    attempts = (sampling.WHITENED if plain else sampling.Attempt(250, 0.85), *sampling.CAREFUL)
    start = sampling.near_origin(data["P"] + data["N"] + prior.learns_base)
    output, run = sampling.sample("pooled_groups", data, start, lambda each: watch(drawn(each)), settings, attempts)
    return drawn(output), run


def stan_data(problem: Problem, pilot: Pilot) -> dict[str, Any]:
    structure = problem.structure
    return {
        "D": len(structure.tier_parents),
        "N": len(pilot.estimate),
        "tier_start": structure.tier_starts,
        "parent": np.concatenate([*structure.tier_parents, []]).astype(int) + 1,
        "estimate": pilot.estimate,
        "information": pilot.information,
        "coef_sd": problem.coef_sd,
        **_cells(problem),
        **_map(pilot, problem.prior.learns_base),
        **problem.prior.stan_data(),
    }


def _cells(problem: Problem) -> dict[str, Any]:
    structure, total, size = problem.structure, problem.total, problem.size
    first = cell = np.arange(len(total))
    owners, counts = cell[:0], total[:0]
    if problem.family is GAMMA:
        owners, counts = 0 * cell, total
    elif problem.family is BETA:
        one_of_each, position = distinct(structure.parent, structure.offset, *structure.design.T)
        if 4 * len(one_of_each) <= len(total):  # a cell's nodes cost about as much as four groups
            first, cell = one_of_each, position
            owners = np.concatenate([cell + part * len(first) for part in range(3)])
            counts = np.concatenate([total, size - total, size])
    nodes = pooled_nodes(owners, counts)
    if not len(nodes.owner):  # Stan takes cells without nodes to be groups
        first = cell = np.arange(len(total))
    return {
        "G": len(first),
        "C": structure.design.shape[1],
        "cell_parent": structure.parent[first] + 1,
        "x": structure.design[first],
        "shift": structure.offset[first],
        "total": np.bincount(cell, total),
        "extent": np.bincount(cell, size),
        **node_data(nodes, 2 * len(first)),
    }


def _map(pilot: Pilot, learns_base: bool) -> dict[str, Any]:
    covariates = slice(1, 1 + len(pilot.coef))
    matrix = np.diag(np.concatenate([[0], 0 * pilot.coef, pilot.free_sd]))
    matrix[covariates, covariates] = pilot.coef_root
    matrix[0, covariates] = -pilot.typical_design @ pilot.coef_root * learns_base
    moved = matrix.any(axis=0)
    children = np.argsort(pilot.child_information)[evenly(len(pilot.child_information), _MOST_CHILDREN * learns_base)]
    gap: Array = (pilot.child_estimate[children] - pilot.base) * (len(children) == len(pilot.child_estimate))
    return {
        "P": moved.sum(),
        "centre": np.concatenate([[pilot.base], pilot.coef, pilot.free]),
        "map": matrix[:, moved],
        "log_jacobian": np.log(matrix.diagonal()[moved]).sum(),
        "W": len(children),
        "child_gap": gap,
        "child_variance": 1 / pilot.child_information[children],
        "children_each": len(pilot.child_information) / max(len(children), 1),
        "base_information": pilot.base_information,
        "to_precision": pilot.to_precision,
    }
