// A linear regression whose first Q coefficients vary over nested groups:
//
//   y ~ Normal(x * (coef + the effects of the row's group at every tier), sigma)
//   effects at a tier ~ MultiNormal(0, diag(scale) * correlation * diag(scale)),  coef ~ Normal(0, coef_scale)
//
// Effects and coef are Gaussian, so they are integrated out. A group is the upper triangle of [x y]' [x y], with
// each entry held as a vector over the groups. Integrating out one standard normal direction is a rank-one update,
// and a parent's entries are the sums of its children's.
// target is the normalised density of the parameters and y.
functions {
  #include functions/maps.stanfunctions
  #include functions/priors.stanfunctions
}
data {
  int<lower=1> P; // coefficients; the first is the intercept
  int<lower=1, upper=P> Q;
  int<lower=1> D; // tiers, innermost first
  array[D + 1] int<lower=1> groups; // at each tier; the last is 1, the root
  array[D, groups[1] + 1] int<lower=1, upper=groups[1] + 1> child_start; // each parent's children are adjacent
  matrix[groups[1], choose(P + 2, 2)] products; // each group's triangle, row by row
  real<lower=0> N; // rows
  int<lower=0, upper=6> family; // the scales' prior
  vector[2] family_parameters;
  real<lower=0> coef_scale;
  vector[P] limit; // limit' * coef must be positive, unless limit is zero
}
transformed data {
  int M = P + 1;
  int limited = dot_self(limit) > 0;
  int T = cols(products);
  array[M, M] int entry; // positions in the triangle
  for (r in 1 : M) {
    for (c in r : M) {
      entry[r, c] = T - choose(M - r + 2, 2) + c - r + 1;
      entry[c, r] = entry[r, c];
    }
  }
  vector[groups[1]] ones = ones_vector(groups[1]);
  array[groups[1]] int children = linspaced_int_array(groups[1], 1, groups[1]);
  vector[choose(Q, 2)] shape = uniform_correlation_shapes(Q);
  real log_constant = log_prior_constant(half_student_t_code(), 3, 1) - 0.5 * N * log(2 * pi()) - P * log(coef_scale)
                      + limited * log2();
  for (d in 1 : D) {
    log_constant += Q * log_prior_constant(family, family_parameters[1], family_parameters[2])
                    - 0.5 * choose(Q + 1, 2) * log(groups[d]);
    for (each in shape) {
      log_constant -= lbeta(each, 0.5);
    }
  }
}
parameters {
  // Scaled by the amount of data behind each, so that warm-up starts with a fair metric.
  real<multiplier=inv_sqrt(N)> log_sigma;
  array[D] vector[Q] z_scale;
  array[D] vector[choose(Q, 2)] z_correlation;
}
transformed parameters {
  array[D] matrix[Q, Q] root; // Cholesky factors of the effects' covariances
  real lprior = positive_prior([log_sigma]', half_student_t_code(), 3, 1);
  for (d in 1 : D) {
    vector[Q] log_scale = z_scale[d] / sqrt(groups[d]);
    vector[choose(Q, 2)] angle = z_correlation[d] / sqrt(groups[d]);
    root[d] = covariance_root(log_scale, angle);
    lprior += positive_prior(log_scale, family, family_parameters[1], family_parameters[2])
              - 2 * dot_product(shape, log(cosh(angle)));
  }
}
model {
  matrix[groups[1], T] pending = rep_matrix(exp(-2 * log_sigma), groups[1], T);
  pending = pending .* products;
  for (d in 1 : D) {
    int G = groups[d];
    matrix[G, T] a = pending[1 : G];
    for (j in 1 : Q) {
      array[Q] real direction = to_array_1d(root[d,  : , j]);
      matrix[G, M] v = a[ : , entry[j]] * direction[j];
      for (i in j + 1 : Q) {
        v += a[ : , entry[i]] * direction[i];
      }
      vector[G] precision = 1 + v[ : , j] * direction[j];
      for (i in j + 1 : Q) {
        precision += v[ : , i] * direction[i];
      }
      for (r in 1 : M) {
        vector[G] gain = v[ : , r] ./ precision;
        for (c in r : M) {
          a[ : , entry[r, c]] -= gain .* v[ : , c];
        }
      }
      target += -0.5 * sum(log(precision));
    }
    int H = groups[d + 1];
    array[H + 1] int starts = child_start[d, 1 : H + 1];
    for (t in 1 : T) {
      pending[1 : H, t] = csr_matrix_times_vector(H, G, ones[1 : G], children[1 : G], starts, a[ : , t]);
    }
  }
  matrix[M, M] top;
  for (r in 1 : M) {
    for (c in 1 : M) {
      real value = sum(pending[1 : 1, entry[r, c]]);
      top[r, c] = value;
    }
  }
  target += log_constant + lprior - N * log_sigma;
  matrix[P, P] precision_root = cholesky_decompose(add_diag(top[1 : P, 1 : P], coef_scale ^ -2));
  vector[P] whitened = mdivide_left_tri_low(precision_root, top[1 : P, M]);
  target += 0.5 * (dot_self(whitened) - top[M, M]) - sum(log(diagonal(precision_root)));
  if (limited) {
    // the posterior probability of the right sign
    vector[P] direction = mdivide_left_tri_low(precision_root, limit);
    target += std_normal_lcdf(dot_product(direction, whitened) / norm2(direction));
  }
}
