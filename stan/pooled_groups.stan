// One value per group, from a Beta, a Gamma or a Normal, with outer tiers, covariates and an offset:
//
//   value[outer group] is drawn about its parent's, with its tier's spread; the root's value is base
//   link(mean[group]) = link(value[parent]) + x[group] * coef + shift[group]
//   total[group] has its own value integrated out, which is drawn about mean[group] with the innermost spread
//
// A tier's concentration is that of a group whose mean is base. A "cell" is a set of innermost groups that share a
// mean: rates without covariates pool their counts into nodes, and otherwise each group is a cell.
// target is the normalised density of z and the data, with trials in their order.
functions {
  #include functions/families.stanfunctions
  #include functions/maps.stanfunctions
  #include functions/priors.stanfunctions
}
data {
  int<lower=1, upper=3> family;
  int<lower=0> D; // outer tiers
  int<lower=0> N; // outer groups, tier by tier from the top
  array[D + 1] int<lower=1, upper=N + 1> tier_start;
  array[N] int<lower=1, upper=N + 1> parent; // 1 is the root; 1 + n is outer group n

  int<lower=1> G; // cells
  int<lower=0> C; // covariates, standardised
  array[G] int<lower=1, upper=N + 1> cell_parent;
  matrix[G, C] x;
  vector[G] shift;
  vector[G] total; // successes, events, or an estimate times its precision
  vector<lower=0>[G] extent; // trials, exposure, or that precision
  int<lower=0> J; // pooled nodes
  vector<lower=0>[J] node;
  vector[J] weight;
  array[J] int<lower=1, upper=3 * G> owner;

  // These only shape the parameterisation.
  vector[N] estimate; // what the data below an outer group roughly say of its link ...
  vector<lower=0>[N] information; // ... and how precisely
  int<lower=0> W; // the same for the root's children, each standing for some number; none if base is fixed
  vector[W] child_gap;
  vector<lower=0>[W] child_variance;
  real<lower=0> children_each;
  real<lower=0> base_information; // of its prior
  real to_precision; // from the unconstrained concentration
  int<lower=0> P; // link(base), coef and the concentrations are near centre + map * z[1:P]
  vector[C + D + 2] centre;
  matrix[C + D + 2, P] map;
  real log_jacobian; // of that map

  vector[3] base_t; // df, location and scale on the link; unused if df is 0, and normal if it is infinite
  vector<lower=0>[2] base_beta; // unused if 0
  int<lower=0, upper=6> base_code; // a positive prior, as in priors.stanfunctions
  vector[2] base_parameters;
  real<lower=0> coef_sd;
  int<lower=0, upper=6> prior_code; // of the concentrations, or of their spreads
  real prior_a;
  real prior_b;
  int<lower=0, upper=1> on_spread;
}
transformed data {
  int learns_base = W > 0;
  vector[family > gamma_family() ? G : 0] raw;
  vector[rows(raw)] raw_variance;
  real log_constant = log_jacobian + log_prior_constant(base_code, base_parameters[1], base_parameters[2]);
  log_constant += (D + 1) * log_prior_constant(prior_code, prior_a, prior_b);
  if (on_spread && prior_code != fixed_code()) {
    log_constant -= (D + 1) * log2();
  }
  if (base_beta[1] > 0) {
    log_constant -= lbeta(base_beta[1], base_beta[2]);
  }
  if (family == gamma_family()) {
    log_constant += dot_product(total, log(extent)) - sum(lgamma(total + 1));
  } else if (family != beta_family()) {
    raw = total ./ extent;
    raw_variance = inv(extent);
  }
}
parameters {
  vector[P + N + learns_base] z;
}
transformed parameters {
  vector[C] coef;
  vector[D + 1] log_concentration;
  vector[D + 1] log_precision;
  vector[N + 1] linked; // the root, then the outer groups
  real lprior = log_constant;
  {
    vector[C + D + 2] mapped = centre;
    if (P > 0) {
      mapped += map * z[1 : P];
    }
    vector[D + 1] free = mapped[C + 2 : C + D + 2];
    real root = mapped[1];
    if (learns_base) {
      // Few children with much data fix the base only as well as they resemble each other.
      vector[W] trust = children_each ./ (child_variance + exp(-free[1] - to_precision));
      real precision = base_information + sum(trust);
      root += dot_product(trust, child_gap) / precision + z[P + N + 1] / sqrt(precision);
      lprior -= 0.5 * log(precision);
    }
    linked[1] = root;
    coef = mapped[2 : C + 1];
    lprior += normal_lpdf(coef | 0, coef_sd);
    if (is_inf(base_t[1])) {
      lprior += normal_lpdf(root | base_t[2], base_t[3]);
    } else if (base_t[1] > 0) {
      lprior += student_t_lpdf(root | base_t[1], base_t[2], base_t[3]);
    } else if (base_beta[1] > 0) {
      lprior += base_beta[1] * log_inv_logit(root) + base_beta[2] * log1m_inv_logit(root);
    } else {
      lprior += positive_prior(rep_vector(root, 1), base_code, base_parameters[1], base_parameters[2]);
    }
    real log_variance = log_unit_variance(root, family);
    if (on_spread) {
      log_concentration = free - log_variance;
      lprior += positive_prior(-0.5 * free, prior_code, prior_a, prior_b);
    } else {
      log_concentration = free;
      if (prior_code == pareto_code()) {
        log_concentration = log_above(free, prior_a);
      }
      lprior += positive_prior(log_concentration, prior_code, prior_a, prior_b);
      lprior += sum(free - log_concentration);
    }
    log_precision = log_concentration + log_variance;
  }
  for (d in 1 : D) {
    int first = tier_start[d];
    int last = tier_start[d + 1] - 1;
    int n = last - first + 1;
    real spread_squared = exp(-log_precision[d]);
    vector[n] above = linked[parent[first : last]];
    // The inverses of a Beta's two shapes, or of a Gamma's one, give the link's skew and extra variance.
    vector[n] inverse_a = rep_vector(family == gamma_family() ? spread_squared : 0, n);
    vector[n] inverse_b = rep_vector(0, n);
    if (family == beta_family()) {
      inverse_b = spread_squared * inv_logit(above);
      inverse_a = spread_squared - inverse_b;
    }
    vector[n] variance = spread_squared + 0.5 * (square(inverse_a) + square(inverse_b));
    // Centred where the data are strong and non-centred where they are weak, so neither has a funnel.
    vector[n] precision = inv(variance) + information[first : last];
    vector[n] pull = 0.5 * (inverse_b - inverse_a) ./ variance
                     + information[first : last] .* (estimate[first : last] - above);
    vector[n] step = along_axes(pull, precision, z[P + first : P + last]);
    linked[first + 1 : last + 1] = above + step;
    lprior += log_step_density(step, above, log_precision[d], family) - 0.5 * sum(log(precision));
  }
}
model {
  vector[G] eta = linked[cell_parent] + shift;
  if (C > 0) {
    eta += x * coef;
  }
  target += lprior;
  if (family == beta_family()) {
    target += log_beta_binomials(eta, log_precision[D + 1], total, extent, node, weight, owner);
  } else if (family == gamma_family()) {
    target += log_gamma_poissons(eta, log_precision[D + 1], total, extent, node, weight);
  } else {
    target += log_normal_estimates(eta, log_precision[D + 1], raw, raw_variance);
  }
}
