"""How many draws, rows and numbers each computation may use.

A budget trades Monte Carlo error for time and memory, and never refuses anything. The size limits, which do, stand
beside the code that they protect.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """About `work` numbers in all, as some count of draws or rows times the size of each."""

    work: float
    fewest: int
    most: float = math.inf

    def count_for(self, size: float) -> int:
        return int(min(max(self.work / max(size, 1), self.fewest), self.most))


USUAL_DRAWS = 4000  # every model's default, for which the budgets below are stated

# Draws of the hyperparameters, for so many groups. Many groups need few draws, as they pin the hyperparameters down.
GROUP_SUMMARIES = Budget(3e7, 32)
EXCEEDANCE = Budget(4e6, 32)
LEAVE_ONE_OUT = Budget(2e7, 32)
SHARE_MEANS = Budget(1e7, 50)
SHARE_INTERVALS = Budget(3e7, 50)
NEW_BAGS = Budget(1e8, 50)  # for so many bags and non-zero counts
GROUP_LINES = Budget(2e7, 200)  # for so many cross-products
EVIDENCE_DRAWS = Budget(1e7, 200, 4000)
OUTER_DRAWS = Budget(1e7, 1000)  # of so many outer groups x levels
SCREENING_DRAWS = 32  # to find the groups that are worth a closer look
UNSCREENED_GROUPS = 100  # up to which a report takes that look at them all
VERDICT_DRAWS = Budget(2e5, 32, 1000)  # for that look
CONFLICT_DRAWS = 100
FUNNEL_DRAWS = Budget(4e6, 100)

# Draws of the groups' own parameters, for so many groups or table cells.
CONTRASTS = Budget(2e6, 2000, 200_000)
RANKS = Budget(1e8, 200, 4000)
BEST = Budget(2e6, 0, 400_000)  # and never fewer than for ranks
FUTURE_COUNTS = Budget(2e7, 500, 20_000)
NAIVE_BAYES_INTERVALS = Budget(3e7, 100, 1000)
APPROXIMATE_BASE_DRAWS = Budget(1e6, 32, 256)
WORD_INTERVAL_DRAWS = 200

# Members of a family that stand for a group's mixture over the draws, for so many groups.
MIXTURE_CELLS = Budget(500_000, 4, 144)
PRIOR_BANDS = Budget(30_000, 1, 200)
VERDICT_BANDS = Budget(3000, 1, 40)
FUNNEL_BANDS = Budget(1600, 1, 16)
FUNNEL_SIZES = 80  # between which limits are interpolated

# Predictive checks and held-out scores.
REPLICATES = 400
CHECKED_GROUPS = 5000
CHOICE_DRAWS = Budget(1e8, 200)  # for so many trials x options
CHECKED_BAGS = Budget(20_000, 20)  # of so many levels
NAIVE_BAYES_HELD_OUT_ROWS = Budget(3e7, 5000, 50_000)  # of so many features x classes
TABULAR_HELD_OUT_ROWS = Budget(1e6, 2000)  # of so many classes
LOGIT_HELD_OUT_ROWS = 5000
MANY_LABELS_HELD_OUT_ROWS = 2000

# Softmax regression and networks.
PREDICTIVE_DRAWS = 256  # that predictions average over, centred on the mean of them all
INTERVAL_DRAWS = 1000  # for intervals on probabilities, and for a network's leave-one-out
STORED_COEFFICIENTS = 10_000_000  # over all draws
KEPT_DRAWS = Budget(2e7, 100)  # of so many sampled coefficients
VARIATIONAL_DRAWS = Budget(4e8, 100, 1000)  # at so many multiply-adds in a gradient
SEARCHING_PAIRS = Budget(3e7, 8, 64)  # likewise, of draws while the scale is sought
AVERAGED_PAIRS = Budget(1e7, 16, 200)  # of draws of so many rows x classes, over which the mean is fitted
CURVATURE_DRAWS = Budget(2e7, 2, 32)  # of so many rows x classes
MONITORED_COEFFICIENTS = 600
LAPLACE_CHECK_PAIRS = Budget(3e8, 8, 200)  # of draws, at so many multiply-adds each
ENSEMBLE_STEPS = Budget(8e9, 5000, 8000)  # at so many multiply-adds for each member
ENSEMBLE_DRAWS = Budget(2e6, 256)  # of so many weights
SINGLE_PRECISION_DESIGN = 5_000_000  # cells, from which single precision halves the time of every product
SINGLE_PRECISION_LOGITS = 10_000_000

# Images.
FEWEST_IMAGE_STEPS, MOST_IMAGE_STEPS = 300, 1500  # unless one pass over the images takes more
IMAGE_STEPS_PER_ROOT = 90  # of the number of batches in one pass
IMAGE_SIDE = 64  # to about which larger images are shrunk, unless their pixels are to be labelled
TRAINING_PIXELS = Budget(2**19, 2)  # images in a batch, of so many pixels each
WINDOW_CENTRES = 20_000
HELD_OUT_IMAGES = 2000
LAST_LAYER_UNITS = Budget(8e4, 5000, 10_000)  # images or pixels, of so many classes
ENOUGH_HELD_OUT_IMAGES = 300  # up to which a frozen body holds out further folds
CHECKED_PIXELS = Budget(1.2e5, 10_000, 30_000)  # of so many classes
FEW_PREDICTIVE_DRAWS = 32  # for pixels, and for the search for a temperature
PIXEL_INTERVAL_DRAWS = 200
IMAGE_BATCH_CELLS = 2**17
OWN_BODY_IMAGES = 16  # in a batch

# Multilevel regression.
EFFECT_DRAWS = Budget(2e6, 400, 1000)  # of so many groups' effects, for each 4,000 draws; CmdStan writes them slowly
LINEARISING_DRAWS = Budget(2e6, 16, 40)  # of so many rows
MULTILEVEL_THINNING = Budget(2e10, 4, 100)  # sweeps for each kept draw, at so many rows x draws
SQUARED_EXCHANGES = Budget(1e6, 4)  # between crossed groups, among so many effects
PREDICTION_DRAWS = Budget(1e8, 200)  # for so many rows
REGRESSION_REPLICATES = 250
CHECKED_ROWS = 5000
MONITORED_EFFECTS = 200

# What method="auto" does, by the cost of a gradient unless stated.
SOFTMAX_LAPLACE_MULTIPLY_ADDS = 10_000_000  # from which tall data try the Laplace approximation first
SOFTMAX_NUTS_MULTIPLY_ADDS = 4_000_000  # up to which NUTS follows, if the walkers fail their checks
SOFTMAX_HMC_MULTIPLY_ADDS = 30_000_000  # up to which it samples, which then takes about a minute at most
SPARSE_HMC_MULTIPLY_ADDS = 200_000  # the same for words, which need far more steps
SOFTMAX_SMALL_CURVATURE = 300_000  # numbers, which are always affordable
SOFTMAX_EXACT_AXES = 1000
SOFTMAX_EXACT_CLASSES = 64
WALKERS_MULTIPLY_ADDS = 100_000_000  # for all the walkers together, beyond which more of them gain nothing
DIRICHLET_CHAIN_TERMS = 4000  # in the likelihood, up to which the default prior gets whole chains
DIRICHLET_NUTS_TERMS = 12_000  # and another prior gets NUTS

# Other samplers, and their starting points and summaries.
NGRAM_SWEEPS = Budget(1e8, 352, 4000)  # of so many tokens x orders, for each 4,000 draws that are asked for
NGRAM_REPLAYED_SWEEPS = Budget(6e6, 352, 4000)  # likewise, where each also reseats every token many times
NGRAM_SETTLING_WORK = 1.2e9  # sweeps x tokens x orders, up to which chains go on for a hyperparameter's sake
SUMMED_CUSTOMERS = 512  # in a cell, at most; every sweep tabulates half the square of this
ALWAYS_REPLAYED = 50_000  # tokens x orders, if their n-grams are nearly all common
MONITORED_NGRAMS = 100
MONITORED_NGRAM_DRAWS = 500  # in each chain
TOKENS_FOR_A_START = 5000
GROUPS_FOR_A_START = 4000
GROUPS_TO_FIND_THE_SPREAD = 1000
DIRECT_COEFFICIENTS = 30  # beyond which independent proposals are seldom accepted
ALWAYS_METROPOLIS_GROUPS = 100  # so few that checking a short cut would save nothing
SHORT_CUT_CHECKS = 32  # draws
SUMMED_OUT_SHAPES = 1200  # of all kinds together, whose curvature is a dense matrix
DENSE_POOL_CELLS = 2_000_000
KIND_WALKERS = Budget(7e5, 1, 4)  # in a chain, at so many multiply-adds for each kind
TIER_WALKERS = Budget(1500, 1, 4)  # likewise, for so many non-zero counts
KIND_CANDIDATES = Budget(1e7, 2, 16)  # mixtures that the search tries for each number of kinds, likewise
CURVE_PARTICLE_CELLS = 50_000_000  # particles x levels, up to which a learning curve takes more particles
CANDIDATE_PARTITIONS = 400
ITEMS_TO_JUDGE_PARTITIONS = 1000
PLOTTED_PAIRS = 400  # the side of a plot of which groups go together
PLOTTED_RANKS = 1000
FUNNEL_POINTS = 2000  # that each have limits of their own

# The numbers in one working array, and how many are worked on at once.
MOST_THREADS = 4
THREAD_CELLS = 120_000
CACHE_CELLS = 2**17  # these stay in the processor's cache
SOFTMAX_LOGIT_CELLS = 2**16
NETWORK_LOGIT_CELLS = 2**18
LINE_CELLS = 2**20
PRODUCT_CELLS = 2**21  # matrix products and sorts gain from larger blocks
DRAW_CELLS = 2**22
DESIGN_CELLS = 2**23

# Grammars.
GRAMMAR_CLIMBS = 32  # from random points in each round of the search for peaks
GRAMMAR_CLIMBING_ROUNDS = 8
GRAMMAR_CLIMBING_STEPS = 500
RULE_DRAWS = Budget(2e7, 500)  # of so many rules
RULE_USE_DRAWS = Budget(2e6, 50, 1000)  # of so many rules, sentences and terms
SENTENCE_DRAWS = Budget(1e6, 1000)  # likewise
LEFT_OUT_SENTENCE_DRAWS = Budget(1e7, 400)  # likewise
PARSED_SENTENCES = 5000  # that are scored at once
SAMPLED_AT_ONCE = 200  # sentences
CHECKED_SENTENCES = 200
