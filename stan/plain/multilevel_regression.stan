// Multilevel regression, as MultilevelRegression fits it.
//
// Each row's linear predictor adds shared coefficients and, for each block of varying effects, those of the row's level.
// A level's effects are multivariate normal, with sds and correlations that are learnt. Six families turn the predictor
// into an outcome: keep the branch that you need.
data {
  int<lower=1> N; // rows
  int<lower=1, upper=6> family; // normal, Student, binomial, Poisson, negative binomial, ordinal
  vector[N] y;
  array[N] int<lower=0> count; // y again, if it is whole; an ordinal level counts from 0
  array[N] int<lower=0> trials;
  vector<lower=0>[N] row_size; // exposure, or a known standard error
  int<lower=0, upper=1> has_se;
  vector<lower=0>[N] weight;

  int<lower=0> P; // shared coefficients
  int<lower=0> K; // cut points
  matrix[N, P] x;
  vector[P + K] prior_mean; // they are prior_mean + prior_root * a standard normal vector
  matrix[P + K, P + K] prior_root;

  int<lower=0> B; // blocks of correlated effects
  int<lower=1> Q; // the most columns in one
  array[B] int<lower=1, upper=Q> width;
  array[B] int<lower=1> levels;
  array[B, N] int<lower=1> level;
  matrix[N, sum(width)] z; // each block's columns, made orthonormal with the intercept first
  array[B] vector<lower=0>[2] scale_prior; // a half Student t's degrees of freedom and scale
  vector<lower=0>[2] noise_prior;
  real<lower=0> lkj;
}
transformed data {
  int M = 0; // effects
  for (b in 1 : B) {
    M += width[b] * levels[b];
  }
}
parameters {
  vector[P] standard_coef;
  ordered[K] cut;
  vector<lower=0>[sum(width)] scale;
  array[B] cholesky_factor_corr[Q] correlation_root; // a narrower block uses the top left corner
  vector[M] standard_effects;
  real<lower=0> noise; // sigma, or 1 / sqrt(shape) for the negative binomial
  real<lower=1> df;
}
transformed parameters {
  vector[P] coef = prior_mean[1 : P] + prior_root[1 : P, 1 : P] * standard_coef;
}
model {
  vector[N] eta = x * coef;
  int column = 1;
  int effect = 1;
  for (b in 1 : B) {
    int q = width[b];
    matrix[q, q] root = diag_pre_multiply(segment(scale, column, q), correlation_root[b, 1 : q, 1 : q]);
    matrix[levels[b], q] effects = to_matrix(segment(standard_effects, effect, levels[b] * q), levels[b], q) * root';
    eta += rows_dot_product(z[ : , column : column + q - 1], effects[level[b]]);
    segment(scale, column, q) ~ student_t(scale_prior[b, 1], 0, scale_prior[b, 2]);
    // The corner of an LKJ matrix is LKJ too, with a shape that is larger by half of what is cut off.
    target += lkj_corr_cholesky_lpdf(correlation_root[b] | 1)
              + 2 * (lkj - 1 - (Q - q) / 2.0) * sum(log(diagonal(correlation_root[b])[1 : q]));
    column += q;
    effect += levels[b] * q;
  }
  standard_effects ~ std_normal();
  mdivide_right_tri_low((append_row(coef, cut) - prior_mean)', prior_root') ~ std_normal
  ();
  noise ~ student_t(noise_prior[1], 0, noise_prior[2]);
  df - 1 ~ gamma(2, 0.1);

  for (n in 1 : N) {
    if (family == 1) {
      target += weight[n] * normal_lpdf(y[n] | eta[n], has_se ? row_size[n] : noise);
    } else if (family == 2) {
      target += weight[n] * student_t_lpdf(y[n] | df, eta[n], noise);
    } else if (family == 3) {
      target += weight[n] * binomial_logit_lpmf(count[n] | trials[n], eta[n]);
    } else if (family == 4) {
      target += weight[n] * poisson_log_lpmf(count[n] | eta[n] + log(row_size[n]));
    } else if (family == 5) {
      target += weight[n] * neg_binomial_2_log_lpmf(count[n] | eta[n] + log(row_size[n]), inv_square(noise));
    } else {
      target += weight[n] * ordered_logistic_lpmf(count[n] + 1 | eta[n], cut);
    }
  }
}
