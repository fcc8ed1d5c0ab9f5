// A network with one hidden layer, under a softmax or under independent sigmoids:
//
//   hidden = tanh(x * input),  logits = hidden * output + bias
//
// The weights are standard normal, times their prior standard deviations. x's first column is all ones.
// target is the normalised density of the weights and the observations in their order.
data {
  int<lower=1> N; // distinct rows
  int<lower=1> D; // inputs
  int<lower=1> H; // hidden units
  int<lower=1> K; // classes or labels
  int<lower=0, upper=1> many_labels;
  matrix[N, D] x;
  matrix<lower=0>[N, K] count; // the weight of each class or label
  vector<lower=0>[N] total; // the weight of each row
  vector<lower=0>[D] input_sd;
  real<lower=0> output_sd;
  real<lower=0> bias_sd;
}
transformed data {
  // tanh(a) = 2 inv_logit(2 a) - 1, and only inv_logit is vectorised.
  matrix[N, D] doubled = diag_post_multiply(x, 2 * input_sd);
  vector[K] ones = ones_vector(K);
  row_vector[H] halves = rep_row_vector(0.5, H);
  real log_constant = -0.5 * (D * H + H * K + K) * log(2 * pi());
}
parameters {
  matrix[D, H] input;
  matrix[H, K] output;
  row_vector[K] bias;
}
model {
  matrix[H, K] weights = 2 * output_sd * output;
  matrix[N, K] logits = inv_logit(doubled * input) * weights + rep_matrix(bias_sd * bias - halves * weights, N);
  target += log_constant - 0.5 * (sum(square(input)) + sum(square(output)) + dot_self(bias));
  target += dot_product(to_vector(count), to_vector(logits));
  if (many_labels) {
    target += -dot_product(total, log1p_exp(logits) * ones);
  } else {
    target += -dot_product(total, log(exp(logits) * ones));
  }
}
