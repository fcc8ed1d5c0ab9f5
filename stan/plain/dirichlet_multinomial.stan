// Each group's distribution over levels: hbstan.DirichletMultinomial.
//
//   counts[group] ~ Multinomial(share[group])
//   share[group] ~ Dirichlet(concentration * base)
//
// This is hierarchical_beta.stan for more than two outcomes. The shares are integrated out, and drawn afterwards.
data {
  int<lower=1> G; // groups
  int<lower=2> L; // levels
  array[G, L] int<lower=0> counts;

  vector<lower=0>[L] base_pseudocounts; // the Dirichlet prior on the base
  real<lower=0> spread_df; // the half-Student-t prior on the spread
  real<lower=0> spread_scale;
}
parameters {
  simplex[L] base; // the population's mean shares
  real<lower=0.001> spread; // about how much groups differ in their log odds; any nearer 0, rounding ruins the density
}
transformed parameters {
  real<lower=0> concentration = 1 / (square(spread) * mean(base .* (1 - base)));
}
model {
  base ~ dirichlet(base_pseudocounts);
  spread ~ student_t(spread_df, 0, spread_scale);
  for (g in 1 : G) {
    counts[g] ~ dirichlet_multinomial(concentration * base);
  }
}
generated quantities {
  array[G] vector<lower=0, upper=1>[L] share;
  for (g in 1 : G) {
    share[g] = dirichlet_rng(concentration * base + to_vector(counts[g]));
  }
}
