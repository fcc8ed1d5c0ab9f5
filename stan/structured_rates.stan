// Rates of nested groups, with covariates and an offset:
//
//   rate[outer group] ~ Beta about its parent's rate, with its tier's concentration; the root's rate is base
//   logit(mean[group]) = logit(rate[parent]) + x[group] * coef + shift[group]
//   successes[group] ~ BetaBinomial(trials[group], about mean[group], with the innermost concentration)
//
// A "cell" is a set of innermost groups that share a mean. Siblings without covariates share a cell and
// their counts pool into nodes; otherwise each group is a cell and keeps its own counts.
// target is the normalised density of z and the trials in their order.
functions {
  #include functions/maps.stanfunctions
  #include functions/priors.stanfunctions
  #include functions/rising.stanfunctions
}
data {
  int<lower=0> D; // outer tiers
  int<lower=0> N; // outer groups, tier by tier from the top
  array[D + 1] int<lower=1, upper=N + 1> tier_start;
  array[N] int<lower=1, upper=N + 1> parent; // 1 is the root; 1 + n is outer group n
  vector[N] estimate; // what the data below an outer group roughly say of its logit ...
  vector<lower=0>[N] information; // ... and how precisely. These only shape the parameterisation

  int<lower=1> G; // cells
  int<lower=0> C; // covariates, standardised
  array[G] int<lower=1, upper=N + 1> cell_parent;
  matrix[G, C] x;
  vector[G] shift;
  vector<lower=0>[G] successes;
  vector<lower=0>[G] failures;
  int<lower=0> J; // pooled nodes
  vector<lower=0>[J] node;
  vector[J] weight;
  array[J] int<lower=1, upper=2 * G + 1> owner; // a cell's successes, a cell's failures, or the trials
  int<lower=0, upper=1> pooled; // if not, every group is a cell and the nodes are the trials' alone

  int<lower=0> P; // logit(base), coef and the concentrations are centre + map * z[1:P]
  vector[C + D + 2] centre;
  matrix[C + D + 2, P] map;
  real log_jacobian; // of that map

  vector<lower=0>[2] base_dirichlet;
  vector[3] base_logit_t; // df, location, scale; unused if df is 0
  real<lower=0> scale; // of coef
  int<lower=0, upper=6> family; // the concentrations' prior, as in dirichlet_multinomial.stan
  vector[2] family_parameters;
  int<lower=0, upper=1> on_spread;
}
transformed data {
  real log_constant = log_jacobian - 0.5 * N * log(2 * pi())
                      + (D + 1)
                        * (log_prior_constant(family, family_parameters[1], family_parameters[2]) - on_spread * log2());
  if (base_dirichlet[1] > 0) {
    log_constant -= lbeta(base_dirichlet[1], base_dirichlet[2]);
  }
}
parameters {
  vector[P + N] z;
}
transformed parameters {
  vector[C] coef;
  vector[D + 1] log_concentration;
  vector[N + 1] logits; // the root, then the outer groups
  real lprior = log_constant;
  {
    vector[C + D + 2] mapped = centre + map * z[1 : P];
    vector[D + 1] free = mapped[C + 2 : C + D + 2];
    real log_yes = log_inv_logit(mapped[1]);
    real log_no = log1m_inv_logit(mapped[1]);
    logits[1] = mapped[1];
    coef = mapped[2 : C + 1];
    lprior += base_dirichlet[1] * log_yes + base_dirichlet[2] * log_no + normal_lpdf(coef | 0, scale);
    if (base_logit_t[1] > 0) {
      lprior += student_t_lpdf(logits[1] | base_logit_t[1], base_logit_t[2], base_logit_t[3]);
    }
    if (on_spread) {
      log_concentration = free - log_yes - log_no;
      lprior += positive_prior(-0.5 * free, family, family_parameters[1], family_parameters[2]);
    } else {
      log_concentration = free;
      if (family == pareto_code()) {
        log_concentration = log_above(free, family_parameters[1]);
      }
      lprior += positive_prior(log_concentration, family, family_parameters[1], family_parameters[2])
                + sum(free - log_concentration);
    }
  }
  for (d in 1 : D) {
    int first = tier_start[d];
    int last = tier_start[d + 1] - 1;
    int n = last - first + 1;
    real concentration = sum(exp(log_concentration[d : d]));
    vector[n] above = logits[parent[first : last]];
    vector[n] rate = inv_logit(above);
    vector[n] a = concentration * rate;
    vector[n] b = concentration * inv_logit(-above);
    // Centred where the data are strong and non-centred where they are weak, so neither has a funnel.
    vector[n] variance = (1 + 0.5 / a) ./ a + (1 + 0.5 / b) ./ b;
    vector[n] precision = inv(variance) + information[first : last];
    vector[n] pull = (0.5 / b - 0.5 / a) ./ variance + information[first : last] .* (estimate[first : last] - above);
    vector[n] step = along_axes(pull, precision, z[P + first : P + last]);
    logits[first + 1 : last + 1] = above + step;
    // The Beta's log density of a logit, with its large terms cancelled, and the Jacobian of step.
    lprior += dot_product(a, step) - concentration * sum(log1p(rate .* expm1(step)));
    lprior += n * stirling_error(exp(log_concentration[d : d])) - stirling_error(a) - stirling_error(b);
    lprior += 0.5 * sum(log(a .* b ./ precision / concentration));
  }
}
model {
  vector[G] eta = logits[cell_parent] + shift;
  if (C > 0) {
    eta += x * coef;
  }
  vector[G] odds = exp(eta);
  vector[G] log_failure = -log1p(odds);
  real log_c = log_concentration[D + 1];
  target += lprior + dot_product(successes, eta) + dot_product(successes + failures, log_failure);
  if (pooled) {
    vector[2 * G + 1] log_shape = rep_vector(log_c, 2 * G + 1);
    log_shape[1 : G] = log_c + log_failure + eta;
    log_shape[G + 1 : 2 * G] = log_c + log_failure;
    target += log_rising_sum(log_shape, node, weight, owner);
  } else {
    vector[G] b = exp(log_c) ./ (1 + odds);
    target += log_rising_each(b .* odds, successes) + log_rising_each(b, failures);
    target += log_rising_sum(log_concentration[D + 1 : D + 1], node, weight, ones_int_array(J));
  }
}
