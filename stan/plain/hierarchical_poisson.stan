// Events over an exposure: hbstan.HierarchicalPoisson.
//
//   events[group] ~ Poisson(exposure[group] * rate[group])
//   rate[group] ~ Gamma(concentration * base, concentration)
//
// The Gamma is conjugate to the Poisson, so the rates are integrated out, which leaves a negative binomial, and are
// drawn exactly afterwards.
//
// The concentration's prior is stated on the spread, which is the rates' sd over their mean. That is the same in any
// unit of exposure, which a concentration is not.
data {
  int<lower=1> G; // groups
  vector<lower=0>[G] exposure;
  array[G] int<lower=0> events;

  real<lower=0> base_df; // the half-Student-t prior on the base
  real<lower=0> base_scale;
  real<lower=0> spread_df; // the half-Student-t prior on the spread
  real<lower=0> spread_scale;
}
parameters {
  real<lower=0> relative_base; // so that the sampler starts nearby, whatever the unit
  real<lower=0.001> spread; // below this bound, the density loses its precision
}
transformed parameters {
  real<lower=0> base = base_scale * relative_base; // the population's mean rate
  real<lower=0> concentration = 1 / (square(spread) * base); // the exposure that the population is worth
}
model {
  relative_base ~ student_t(base_df, 0, 1);
  spread ~ student_t(spread_df, 0, spread_scale);
  for (g in 1 : G) {
    if (exposure[g] > 0) {
      events[g] ~ neg_binomial_2(base * exposure[g], concentration * base);
    }
  }
}
generated quantities {
  vector<lower=0>[G] rate;
  for (g in 1 : G) {
    rate[g] = gamma_rng(concentration * base + events[g], concentration + exposure[g]);
  }
}
