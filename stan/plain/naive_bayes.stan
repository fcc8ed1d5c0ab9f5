// Categorical naive Bayes that learns its own smoothing: hbstan.NaiveBayes.
//
//   class ~ Categorical(class_share)
//   level of each feature ~ Categorical(share[class, feature])
//   share[class, feature] ~ Dirichlet(concentration[feature] * base[feature])
//
// The rows matter only through their counts. A feature whose classes look alike gets a large concentration, which
// smooths its evidence away. To classify a row, multiply class_share by the share of each of its levels, and
// normalise. hbstan also divides the log of that evidence by a temperature, which is no part of this model.
//
// Features differ in their numbers of levels, and Stan has no ragged arrays, so the levels lie end to end. Independent
// Gamma weights, divided by their sum, give each feature's base a Dirichlet prior.
data {
  int<lower=1> C; // classes
  int<lower=1> F; // features
  int<lower=2 * F> L; // levels, over all features
  array[F] int<lower=1, upper=L> first; // each feature's first level
  array[F] int<lower=first, upper=L> last;
  array[C, L] int<lower=0> counts; // rows with each level; a missing value adds nothing
  vector<lower=0>[C] class_counts;

  real<lower=0> class_pseudocounts;
  vector<lower=0>[L] base_pseudocounts; // the Dirichlet priors on the bases
  real<lower=0> spread_df; // the half-Student-t prior on each spread
  real<lower=0> spread_scale;
}
parameters {
  vector<lower=0>[L] base_weight;
  // About how much the classes differ in each feature's log odds. Any nearer 0, rounding ruins the density.
  vector<lower=0.001>[F] spread;
}
transformed parameters {
  vector<lower=0, upper=1>[L] base; // how common each level is across classes
  vector<lower=0>[F] concentration;
  for (f in 1 : F) {
    vector[last[f] - first[f] + 1] own = base_weight[first[f] : last[f]] / sum(base_weight[first[f] : last[f]]);
    base[first[f] : last[f]] = own;
    concentration[f] = 1 / (square(spread[f]) * mean(own .* (1 - own)));
  }
}
model {
  base_weight ~ gamma(base_pseudocounts, 1);
  spread ~ student_t(spread_df, 0, spread_scale);
  for (f in 1 : F) {
    for (c in 1 : C) {
      counts[c, first[f] : last[f]] ~ dirichlet_multinomial(concentration[f] * base[first[f] : last[f]]);
    }
  }
}
generated quantities {
  vector<lower=0, upper=1>[C] class_share = dirichlet_rng(class_pseudocounts + class_counts);
  array[C] vector<lower=0, upper=1>[L] share;
  for (f in 1 : F) {
    for (c in 1 : C) {
      vector[last[f] - first[f] + 1] seen = to_vector(counts[c, first[f] : last[f]]);
      share[c, first[f] : last[f]] = dirichlet_rng(concentration[f] * base[first[f] : last[f]] + seen);
    }
  }
}
