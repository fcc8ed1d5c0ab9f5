// The textbook form of nested_regression.stan, with two tiers and a negative slope.
data {
  int N;
  int G;
  vector[N] x;
  vector[N] y;
  array[2, N] int group;
}
parameters {
  real intercept;
  real<upper=0> slope;
  real<lower=0> sigma;
  array[2] vector<lower=0>[2] scale;
  vector<lower=-1, upper=1>[2] correlation;
  array[2, 2] vector[G] raw;
}
transformed parameters {
  vector[N] slopes = rep_vector(slope, N);
  vector[N] intercepts = rep_vector(intercept, N);
  for (d in 1 : 2) {
    intercepts += scale[d, 1] * raw[d, 1][group[d]];
    slopes += scale[d, 2] * (correlation[d] * raw[d, 1] + sqrt(1 - correlation[d] ^ 2) * raw[d, 2])[group[d]];
  }
}
model {
  [intercept, slope] ~ normal(0, 10);
  sigma ~ student_t(3, 0, 1);
  for (d in 1 : 2) {
    scale[d] ~ normal(0, 0.5);
    raw[d, 1] ~ std_normal();
    raw[d, 2] ~ std_normal();
  }
  y ~ normal(intercepts + slopes .* x, sigma);
}
