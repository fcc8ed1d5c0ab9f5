// Rates per group: hbstan.HierarchicalBeta.
//
//   successes[group] ~ Binomial(trials[group], rate[group])
//   rate[group] ~ Beta(concentration * base, concentration * (1 - base))
//
// Sampling the rates beside the concentration makes a funnel, in which the sampler diverges. The Beta is conjugate to
// the binomial, so they are integrated out, and drawn exactly afterwards.
//
// The concentration's prior is stated on the spread, which is about the sd of the groups' log odds. That means the
// same for rare events as for common ones, which a concentration does not.
data {
  int<lower=1> G; // groups
  array[G] int<lower=0> trials;
  array[G] int<lower=0, upper=trials> successes;

  real<lower=0> base_df; // the Student-t prior on the base's log odds
  real base_location;
  real<lower=0> base_scale;
  real<lower=0> spread_df; // the half-Student-t prior on the spread
  real<lower=0> spread_scale;
}
parameters {
  // The bounds keep the concentration where double precision can still evaluate the density. Without them, a chain can
  // wander out there in warm-up and stick. hbstan's own program uses a form that needs none.
  real<lower=-20, upper=20> base_log_odds;
  real<lower=0.001> spread;
}
transformed parameters {
  real<lower=0, upper=1> base = inv_logit(base_log_odds); // the population's mean rate
  real<lower=0> concentration = 1 / (square(spread) * base * (1 - base)); // the trials that the population is worth
}
model {
  base_log_odds ~ student_t(base_df, base_location, base_scale);
  spread ~ student_t(spread_df, 0, spread_scale);
  successes ~ beta_binomial(trials, concentration * base, concentration * (1 - base));
}
generated quantities {
  vector<lower=0, upper=1>[G] rate;
  for (g in 1 : G) {
    rate[g] = beta_rng(concentration * base + successes[g], concentration * (1 - base) + trials[g] - successes[g]);
  }
}
