// A network with one hidden layer beside a linear part, under a softmax or under independent sigmoids:
//
//   hidden = tanh(x * input),  logits = x * direct + hidden * output
//
// The scale of each part is learnt, so the network can shrink to a linear model or to the base rate. So is each
// feature's relevance, so it can ignore most of them. Everything is a standard normal times its prior sd.
// target is the normalised density of z and the observations in their order.
functions {
  /** The sd of each feature's weights, so that their weighted sum has a variance of 1. */
  vector relevances(vector logs, data vector feature_variance) {
    vector[rows(logs)] relevance = exp(logs - max(logs));
    return relevance / sqrt(dot_product(square(relevance), feature_variance));
  }
}
data {
  int<lower=1> N; // distinct rows
  int<lower=1> D; // inputs
  int<lower=1> F; // features, as a column's levels are several inputs
  int<lower=1> H; // hidden units
  int<lower=1> C; // labels; or classes, less one
  int<lower=0, upper=1> many_labels;
  matrix[N, 1 + D] x; // centred, after a column of ones
  array[D] int<lower=1, upper=F> feature_of;
  vector<lower=0>[F] feature_variance;
  matrix<lower=0>[N, C] count; // the weight of each label, or of each class but the last
  vector<lower=0>[N] total; // the weight of each row
  matrix[C, C] contrast; // from the outputs to logits; for classes, less the last one's
  // The scales of the hidden units' inputs, the linear part and the output; then of the first two's log relevances.
  // Each is fixed or half-normal, and has zero in the other vector.
  vector<lower=0>[5] fixed_scale;
  vector<lower=0>[5] scale_sd;
  real<lower=0> bias_sd;
}
transformed data {
  int first_start = 5 + F + 1;
  int direct_start = first_start + (1 + D) * H;
  int second_start = direct_start + (1 + D) * C;
  vector[C] ones = ones_vector(C);
  row_vector[H] halves = rep_row_vector(0.5, H);
}
parameters {
  vector[second_start - 1 + H * C] z;
}
model {
  vector[5] scale = fixed_scale + scale_sd .* abs(z[1 : 5]);
  vector[F] to_hidden = scale[1] * relevances(scale[4] * segment(z, 6, F), feature_variance);
  vector[F] to_logits = scale[2] * relevances(scale[5] * segment(z, 6, F), feature_variance);
  // tanh(a) = 2 inv_logit(2 a) - 1, and only inv_logit is vectorised.
  matrix[1 + D, H] doubled = diag_pre_multiply(2 * append_row(scale[1], to_hidden[feature_of]),
                               to_matrix(segment(z, first_start, (1 + D) * H), 1 + D, H));
  matrix[1 + D, C] direct = diag_pre_multiply(append_row(bias_sd, to_logits[feature_of]),
                              to_matrix(segment(z, direct_start, (1 + D) * C), 1 + D, C))
                            * contrast';
  matrix[H, C] output = 2 * scale[3] / sqrt(H) * to_matrix(segment(z, second_start, H * C), H, C) * contrast';
  direct[1] -= halves * output;
  matrix[N, C] logits = inv_logit(x * doubled) * output + x * direct;
  target += std_normal_lpdf(z) + dot_product(to_vector(count), to_vector(logits));
  if (many_labels) {
    target += -dot_product(total, log1p_exp(logits) * ones);
  } else {
    target += -dot_product(total, log1p(exp(logits) * ones));
  }
}
