// The textbook form of softmax.stan, with one column of groups.
data {
  int N;
  int D;
  int K;
  int G;
  matrix[N, D] x;
  array[N] int group;
  array[N] int y;
}
parameters {
  row_vector[K] intercept;
  matrix[D, K] coef_raw;
  matrix[G, K] effect_raw;
  vector<lower=0>[2] scale;
}
transformed parameters {
  matrix[D, K] coef = scale[1] * coef_raw;
}
model {
  matrix[N, K] logits = rep_matrix(intercept, N) + x * coef + scale[2] * effect_raw[group];
  scale ~ normal(0, 2.5);
  // Only the contrasts matter, and they have a prior sd of 100.
  intercept - mean(intercept) ~ normal(0, 100);
  sum(intercept) ~ std_normal();
  to_vector(coef_raw) ~ std_normal();
  to_vector(effect_raw) ~ std_normal();
  for (n in 1 : N) {
    y[n] ~ categorical_logit(logits[n]');
  }
}
