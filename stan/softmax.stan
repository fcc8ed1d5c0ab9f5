// Softmax regression on weighted, distinct rows:
//
//   class[row] ~ Categorical(softmax(x[row] * coef + sum over blocks of value[row] * effect[level[row]]))
//   coef ~ Normal(0, scale[1]),  effect ~ Normal(0, scale[1 + block]),  each summing to zero over the classes
//
// Logits are held as contrasts with the last class. Coefficients are sampled along the eigenvectors of a Gaussian
// approximation, where a change of scale only stretches each axis, so z stays nearly standard normal.
// target is the normalised density of z and the observations in their order.
functions {
  #include functions/maps.stanfunctions
  #include functions/priors.stanfunctions
}
data {
  int<lower=1> N; // distinct rows
  int<lower=1> D; // dense columns; the first is the intercept
  int<lower=1> C; // classes, less one
  matrix[N, D] x;
  vector<lower=0>[N] total; // each row's weight
  matrix[D, C] x_count; // x' * class counts
  int<lower=0, upper=1> shifted; // whether extreme logits need shift taken off before exp
  vector[N] shift;
  int<lower=0> B; // indexed blocks
  int<lower=0> U; // their levels
  array[B, N] int<lower=1, upper=U> level;
  array[B] vector[N] value;
  matrix[U, C] level_count;

  matrix[D * C, D * C] axes; // from the axes to coef
  vector[D * C] centre; // on the axes
  vector<lower=0>[D * C] information; // an axis's precision is information + penalised / scale^2
  vector<lower=0>[D * C] penalised;
  vector[U * C] effect_centre; // likewise for the effects, given coef
  vector<lower=0>[U * C] effect_information;
  matrix[U * C, D * C] effect_slope;
  array[U * C] int<lower=2, upper=B + 1> effect_scale;
  int<lower=0> R; // directions in which blocks offset each other, and so vary more than each does alone
  matrix[U * C, R] weak_axes;
  vector[R] extra_sd;
  vector[U * C * C] effect_axes_value;
  array[U * C * C] int<lower=1, upper=U * C> effect_axes_column;
  array[U * C + 1] int<lower=1, upper=U * C * C + 1> effect_axes_start;

  int<lower=0, upper=B + 1> S; // learnt scales: log(scale) is scale_centre + scale_map * z[1:S]
  vector[B + 1] scale_centre;
  matrix[B + 1, S] scale_map;
  int<lower=0, upper=6> family;
  vector[2] family_parameters;
  real<lower=0> intercept_scale;
  real log_jacobian; // of the parts of the map that do not depend on the scales
}
transformed data {
  int P = D * C;
  vector[C] ones = ones_vector(C);
  vector[N] last_class = exp(-shift);
  vector[P] pull = centre .* (information + penalised * exp(-2 * scale_centre[1]));
  vector[U * C] effect_precision = effect_information + exp(-2 * scale_centre[effect_scale]);
  vector[B + 1] sizes = zeros_vector(B + 1);
  sizes[1] = P - C;
  for (scale in effect_scale) {
    sizes[scale] += 1;
  }
  real log_constant = log_jacobian + S * log_prior_constant(family, family_parameters[1], family_parameters[2])
                      - 0.5 * (P + U * C) * log(2 * pi()) - C * log(intercept_scale) - dot_product
                      (total, shift);
}
parameters {
  vector[S + P + U * C] z;
}
transformed parameters {
  vector[B + 1] log_scale = scale_centre + scale_map * z[1 : S];
}
model {
  vector[B + 1] prior_precision = exp(-2 * log_scale);
  vector[P] precision = information + penalised .* prior_precision[ones_int_array(P)];
  vector[P] position = along_axes(pull, precision, z[S + 1 : S + P]);
  vector[P] flat = axes * position;
  matrix[D, C] coef;
  for (c in 1 : C) {
    coef[ : , c] = flat[(c - 1) * D + 1 : c * D];
  }
  matrix[N, C] eta = x * coef;
  target += positive_prior(log_scale, family, family_parameters[1], family_parameters[2])
            - dot_product(sizes, log_scale);
  target += -0.5 * (sum(log(precision)) + dot_product(precision - information, square(position)));
  target += -0.5 * (dot_self(coef[1]) - square(sum(coef[1])) / (C + 1)) / square(intercept_scale);
  target += log_constant + sum(x_count .* coef);

  if (B > 0) {
    vector[U * C] given = effect_information + prior_precision[effect_scale];
    vector[U * C] noise = z[S + P + 1 : S + P + U * C];
    if (R > 0) {
      noise += weak_axes * (extra_sd .* (noise' * weak_axes)');
    }
    vector[U * C] place = along_axes((effect_centre + effect_slope * (position - centre)) .* effect_precision, given,
                                     noise);
    vector[U * C] turned = csr_matrix_times_vector(U * C, U * C, effect_axes_value, effect_axes_column,
                             effect_axes_start, place);
    matrix[U, C] effect;
    for (c in 1 : C) {
      effect[ : , c] = turned[(c - 1) * U + 1 : c * U];
    }
    for (b in 1 : B) {
      eta += diag_pre_multiply(value[b], effect[level[b]]);
    }
    target += sum(level_count .* effect)
              - 0.5 * (sum(log(given)) + dot_product(prior_precision[effect_scale], square(place)));
  }
  if (shifted) {
    eta -= rep_matrix(shift, C);
  }
  target += -dot_product(total, log(last_class + exp(eta) * ones));
}
