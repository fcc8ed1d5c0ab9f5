// Multinomial logistic regression: hbstan.SoftmaxRegression.
//
//   class[row] ~ Categorical(softmax(intercept + x[row] * coef))
//   coef[term] ~ Normal(0, scale[scale_of[term]]), summing to zero over the classes
//
// Adding one number to every class's logit changes nothing, which is why coefficients sum to zero. Ordinary terms share
// the first scale. The indicators of a column with many levels have a scale of their own, which makes the model
// multilevel. A coefficient is sampled as a standard normal times its scale, so that a small scale makes no funnel.
data {
  int<lower=1> N; // rows
  int<lower=0> T; // terms
  int<lower=2> C; // classes
  matrix[N, T] x; // standardised numbers and indicators; those on the first scale are centred
  matrix<lower=0>[N, C] counts; // a 1 for the row's class, times the row's weight
  vector<lower=0>[T] unit; // what each term was divided by

  int<lower=1> S; // scales
  array[T] int<lower=1, upper=S> scale_of;
  vector<lower=0>[S] scale_sd; // the half-normal prior on each scale
  real<lower=0> intercept_sd;
}
parameters {
  sum_to_zero_vector[C] intercept; // at the centre of x
  array[T] sum_to_zero_vector[C] standard_coef;
  vector<lower=0>[S] scale;
}
transformed parameters {
  matrix[T, C] coef;
  for (t in 1 : T) {
    coef[t] = scale[scale_of[t]] * standard_coef[t]';
  }
}
model {
  matrix[N, C] logits = rep_matrix(intercept', N) + x * coef;
  scale ~ normal(0, scale_sd);
  intercept ~ normal(0, intercept_sd);
  for (t in 1 : T) {
    standard_coef[t] ~ std_normal();
  }
  for (n in 1 : N) {
    target += counts[n] * log_softmax(logits[n]');
  }
}
generated quantities {
  matrix[T, C] coef_per_unit = diag_pre_multiply(1 ./ unit, coef); // of each feature as it was given
}
