// Tables of counts, each with its own hyperparameters:
//
//   counts[group] ~ Multinomial(theta[group]),  theta[group] ~ Dirichlet(concentration * base)
//
// theta is integrated out, so groups appear only through totals and nodes (functions/rising.stanfunctions).
// The tables' levels lie end to end. The base's logits and the concentrations are a map of z, chosen to make z
// nearly standard normal (hbstan/pooling/dirichlet/whitening.py); a fixed hyperparameter is one that z does not move.
// target is the normalised density of z and the observations in their order, unless the prior is the conjugate one.
functions {
  #include functions/maps.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/rising.stanfunctions
}
data {
  int<lower=1> T; // tables
  int<lower=2 * T> L; // levels, over all tables
  array[L] int<lower=1, upper=T> table; // each level's table
  array[T + 1] int<lower=1, upper=L + 1> table_start;
  vector<lower=0>[L] level_total; // counts, summed over groups

  int<lower=0> J; // nodes
  vector<lower=0>[J] node;
  vector[J] weight;
  array[J] int<lower=1, upper=L + T> owner; // a level, or L + table for the groups' totals

  int<lower=1> P; // sampled dimensions
  vector[T] free_centre; // the unconstrained concentration is free_centre + free_sd .* z[free_z]
  vector<lower=0>[T] free_sd;
  array[T] int<lower=1, upper=P> free_z;
  vector[L] centre; // the logits are near centre + map * z
  int<lower=1> M; // the map's non-zero entries, by compressed rows
  vector[M] map_value;
  array[M] int<lower=1, upper=P> map_column;
  array[L + 1] int<lower=1, upper=M + 1> map_start;
  int<lower=0, upper=1> funnel; // the logits narrow, and move to the pooled ones, as the concentration grows
  vector<lower=0>[T] odds;
  array[P] int<lower=1, upper=T> z_table;
  vector<lower=0, upper=1>[P] z_floor;
  vector<lower=0, upper=1>[T] table_floor;
  vector[L] to_pooled;
  real log_jacobian; // of the linear part of the map

  vector<lower=0>[L] base_dirichlet; // zero when the base has another prior
  vector[3] base_logit_t; // df, location and scale for two levels; unused if df is 0
  int<lower=0, upper=6> family; // the concentration's prior
  vector[2] family_parameters;
  int<lower=0, upper=1> on_spread; // that prior is on (concentration * mean(base .* (1 - base)))^(-1/2)
  int<lower=0, upper=1> conjugate; // joint prior p^a q^b / B(a, b)^m
  vector[3] conjugate_parameters; // log p, log q, m
}
transformed data {
  vector[L] ones = ones_vector(L);
  array[L] int levels = linspaced_int_array(L, 1, L);
  array[T] int first = table_start[1 : T];
  array[T] int second;
  vector[T] log_size;
  real log_constant = log_jacobian
                      + T
                        * (log_prior_constant(family, family_parameters[1], family_parameters[2]) - on_spread * log2());
  for (t in 1 : T) {
    second[t] = first[t] + 1;
    log_size[t] = log(table_start[t + 1] - first[t]);
    vector[table_start[t + 1] - first[t]] shapes = base_dirichlet[first[t] : table_start[t + 1] - 1];
    log_constant += shapes[1] > 0 ? lgamma(sum(shapes)) - sum(lgamma(shapes)) : 0;
  }
  vector[L] base_exponent = level_total + base_dirichlet;
}
parameters {
  vector[P] z;
}
model {
  vector[T] moved = free_sd .* z[free_z];
  vector[T] free = free_centre + moved;
  vector[L] logits;
  if (funnel) {
    vector[T] width = funnel_width(moved, odds);
    vector[P] variance = floored(width[z_table], z_floor);
    vector[T] pooled = 1 - width ./ floored(width, table_floor);
    logits = centre + to_pooled .* pooled[table]
             + csr_matrix_times_vector(L, P, map_value, map_column, map_start, z .* sqrt(variance));
    target += 0.5 * sum(log(variance));
  } else {
    logits = centre + csr_matrix_times_vector(L, P, map_value, map_column, map_start, z);
  }
  vector[L] log_base = log_normalised(logits, table, table_start, ones, levels);
  vector[T] log_concentration;

  if (on_spread) {
    if (L == 2 * T) {
      // accurate for the rarest events
      log_concentration = free - log_base[first] - log_base[second];
    } else {
      log_concentration = free + log_size
                          - log1m(csr_matrix_times_vector(T, L, ones, levels, table_start, exp(2 * log_base)));
    }
    target += positive_prior(-0.5 * free, family, family_parameters[1], family_parameters[2]);
  } else {
    log_concentration = free;
    if (family == pareto_code()) {
      log_concentration = log_above(free, family_parameters[1]);
      target += sum(free - log_concentration);
    }
    target += positive_prior(log_concentration, family, family_parameters[1], family_parameters[2]);
  }
  vector[L + T] log_shape;
  log_shape[1 : L] = log_base + log_concentration[table];
  log_shape[L + 1 : L + T] = log_concentration;
  if (base_logit_t[1] > 0) {
    target += student_t_lpdf(logits[first] - logits[second] | base_logit_t[1], base_logit_t[2], base_logit_t[3]);
  }
  if (conjugate) {
    vector[T] a = exp(log_shape[first]);
    vector[T] b = exp(log_shape[second]);
    target += conjugate_parameters[1] * sum(a) + conjugate_parameters[2] * sum(b) + sum(log_shape[1 : L]);
    target += -conjugate_parameters[3] * sum(lgamma(a) + lgamma(b) - lgamma(a + b));
  }

  target += log_constant + dot_product(base_exponent, log_base);
  target += log_rising_sum(log_shape, node, weight, owner);
}
