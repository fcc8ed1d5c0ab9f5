// A linear regression whose first Q coefficients vary over nested groups:
//
//   y ~ Normal(x * (coef + the effects of the row's group at every tier), sigma)
//   effects at a tier ~ MultiNormal(0, diag(scale) * correlation * diag(scale)),  coef ~ Normal(0, coef_scale)
//
// Effects and coef are Gaussian, so they are integrated out. A group is its matrix [x y]' [x y], flattened to a
// row. Integrating out one standard normal direction is a rank-one update of every row at once, and a parent's
// row is the sum of its children's.
functions {
  #include functions/priors.stan
}
data {
  int<lower=1> P; // coefficients; the first is the intercept
  int<lower=1, upper=P> Q;
  int<lower=1> D; // tiers, innermost first
  array[D + 1] int<lower=1> groups; // at each tier; the last is 1, the root
  array[D, groups[1] + 1] int<lower=1> child_start; // each parent's children are adjacent
  matrix[groups[1], (P + 1) * (P + 1)] products;
  real<lower=0> N; // rows
  int<lower=0, upper=6> family; // the scales' prior
  vector[2] family_parameters;
  real<lower=0> coef_scale;
  int<lower=0, upper=P> limited; // the coefficient whose sign is known, or 0
  real<lower=-1, upper=1> limit_sign;
}
transformed data {
  int M = P + 1;
  array[M * M] int row_of;
  array[M * M] int column_of;
  for (k in 1 : M * M) {
    row_of[k] = (k - 1) % M + 1;
    column_of[k] = (k - 1) %/% M + 1;
  }
  vector[groups[1]] ones = ones_vector(groups[1]);
  array[groups[1]] int children = linspaced_int_array(groups[1], 1, groups[1]);
}
parameters {
  real log_sigma;
  array[D] vector[Q] log_scale;
  array[D] cholesky_factor_corr[Q] correlation_root;
}
model {
  target += positive_prior([log_sigma]', 5, 3, 1) - N * log_sigma;
  matrix[groups[1], M * M] pending = rep_matrix(exp(-2 * log_sigma), groups[1], M * M);
  pending = pending .* products;
  for (d in 1 : D) {
    int G = groups[d];
    matrix[G, M * M] a = pending[1 : G];
    matrix[Q, Q] root = diag_pre_multiply(exp(log_scale[d]), correlation_root[d]);
    target += positive_prior(log_scale[d], family, family_parameters[1], family_parameters[2]);
    correlation_root[d] ~ lkj_corr_cholesky(1);
    for (j in 1 : Q) {
      real diagonal = root[j, j];
      matrix[G, M] v = a[ : , (j - 1) * M + 1 : j * M] * diagonal;
      for (i in j + 1 : Q) {
        real entry = root[i, j];
        v += a[ : , (i - 1) * M + 1 : i * M] * entry;
      }
      vector[G] precision = 1 + v[ : , j] * diagonal;
      for (i in j + 1 : Q) {
        real entry = root[i, j];
        precision += v[ : , i] * entry;
      }
      matrix[G, M] w = diag_pre_multiply(inv(precision), v);
      a -= v[ : , row_of] .* w[ : , column_of];
      target += -0.5 * sum(log(precision));
    }
    for (k in 1 : M * M) {
      pending[1 : groups[d + 1], k] = csr_matrix_times_vector(groups[d + 1], G, ones[1 : G], children[1 : G],
                                                              child_start[d, 1 : groups[d + 1] + 1], a[ : , k]);
    }
  }

  matrix[M, M] top;
  for (k in 1 : M * M) {
    real entry = sum(pending[1 : 1, k]);
    top[row_of[k], column_of[k]] = entry;
  }
  matrix[P, P] precision_root = cholesky_decompose(add_diag(symmetrize_from_lower_tri(top[1 : P, 1 : P]), coef_scale ^ -2));
  vector[P] whitened = mdivide_left_tri_low(precision_root, top[1 : P, M]);
  target += 0.5 * (dot_self(whitened) - top[M, M]) - sum(log(diagonal(precision_root)));
  if (limited > 0) { // the posterior probability of the right sign
    vector[P] direction = mdivide_left_tri_low(precision_root, one_hot_vector(P, limited));
    target += std_normal_lcdf(limit_sign * dot_product(direction, whitened) / norm2(direction));
  }
}
