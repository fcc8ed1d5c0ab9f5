// Which features are alike within categories (Kemp, Perfors and Tenenbaum 2007): hbstan.Overhypothesis.
//
//   counts[category, feature] ~ Multinomial(share[category, feature])
//   share[category, feature] ~ Dirichlet(concentration[feature] * base[feature])
//
// A feature's concentration is the overhypothesis. If it is small, a category's objects nearly all share one level, so
// one example of a new category predicts the rest. The shares are integrated out, and drawn afterwards.
//
// Features differ in their numbers of levels, and Stan has no ragged arrays, so the levels lie end to end. Independent
// Gamma weights, divided by their sum, give each feature's base a Dirichlet prior.
data {
  int<lower=1> C; // categories
  int<lower=1> F; // features
  int<lower=F> L; // levels, over all features
  array[F] int<lower=1, upper=L> first; // each feature's first level
  array[F] int<lower=first, upper=L> last;
  array[C, L] int<lower=0> counts; // objects with each level

  vector<lower=0>[L] base_pseudocounts; // the Dirichlet priors on the bases
  real<lower=0> concentration_shape; // the Gamma prior on each concentration; shape 1 is the paper's exponential
  real<lower=0> concentration_rate;
}
parameters {
  vector<lower=0>[L] base_weight;
  vector<lower=0>[F] concentration;
}
transformed parameters {
  vector<lower=0, upper=1>[L] base; // how common each level is across categories
  for (f in 1 : F) {
    base[first[f] : last[f]] = base_weight[first[f] : last[f]] / sum(base_weight[first[f] : last[f]]);
  }
}
model {
  base_weight ~ gamma(base_pseudocounts, 1);
  concentration ~ gamma(concentration_shape, concentration_rate);
  for (f in 1 : F) {
    for (c in 1 : C) {
      counts[c, first[f] : last[f]] ~ dirichlet_multinomial(concentration[f] * base[first[f] : last[f]]);
    }
  }
}
generated quantities {
  array[C] vector<lower=0, upper=1>[L] share;
  for (f in 1 : F) {
    for (c in 1 : C) {
      vector[last[f] - first[f] + 1] seen = to_vector(counts[c, first[f] : last[f]]);
      share[c, first[f] : last[f]] = dirichlet_rng(concentration[f] * base[first[f] : last[f]] + seen);
    }
  }
}
