// Estimates with standard errors: hbstan.HierarchicalNormal.
//
//   estimate[group] ~ Normal(value[group], se[group])
//   value[group] ~ Normal(base, scale)
//
// Sampling the values beside their scale makes a funnel, in which the sampler diverges. So they are integrated out,
// and drawn exactly afterwards.
data {
  int<lower=1> G; // groups
  vector[G] estimate;
  vector<lower=0>[G] se;

  real<lower=0> base_df; // the Student-t prior on the base
  real base_location;
  real<lower=0> base_scale;
  real<lower=0> spread_df; // the half-Student-t prior on the scale
  real<lower=0> spread_scale;
}
parameters {
  real<offset=base_location, multiplier=spread_scale> base; // the population's mean
  real<lower=0> relative_scale; // so that the sampler starts nearby, whatever the units
}
transformed parameters {
  real<lower=0> scale = spread_scale * relative_scale; // the sd of the groups' values
}
model {
  base ~ student_t(base_df, base_location, base_scale);
  relative_scale ~ student_t(spread_df, 0, 1);
  estimate ~ normal(base, sqrt(square(se) + square(scale)));
}
generated quantities {
  vector[G] value;
  for (g in 1 : G) {
    real pooling = square(se[g]) / (square(se[g]) + square(scale));
    value[g] = normal_rng(pooling * base + (1 - pooling) * estimate[g], scale * sqrt(pooling));
  }
}
