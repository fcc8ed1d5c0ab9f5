// Multilevel regression for any outcome:
//
//   y ~ family(eta, noise),  eta = base + X * coef + the sum over columns of z * effects[the row's level]
//   coef ~ Normal(0, 1) in the coordinates given,  a level's effects ~ MultiNormal(0, root * root')
//
// This is Metropolis within Gibbs: each move costs one pass over the rows, and accepts every level on its own. The moves
// follow directions that a Gaussian approximation makes nearly independent (hbstan/regression/multilevel/moves.py), and
// are corrected by the exact density, so a poor approximation is slow and never wrong. The parameters are only the
// starting point. stan/plain/multilevel_regression.stan is the same model, written to be read.
functions {
  #include functions/moves.stanfunctions
  #include functions/outcomes.stanfunctions
}
data {
  int<lower=1> N; // rows
  int<lower=1, upper=5> family;
  vector[N] y;
  vector<lower=0>[N] n;
  vector[N] base;
  real<lower=0> weight; // of all rows
  int<lower=0> V; // distinct counts, for the negative binomial
  vector<lower=0>[V] count;
  vector<lower=0>[V] count_weight;

  int<lower=0> C; // columns of varying effects
  int<lower=0> M; // their effects
  array[C + 1] int<lower=1, upper=M + 1> start;
  array[C] int<lower=1, upper=C> first; // the first of the columns that each is correlated with ...
  array[C] int<lower=1, upper=C> last; // ... and the last
  array[C, N] int<lower=1, upper=M> level;
  array[C] vector[M] direction; // how all effects move with a column's own, as those nested in it follow ...
  array[C, M] int<lower=1, upper=M> unit; // ... and with which of its levels
  array[C] vector[N] value; // how eta then moves
  vector<lower=0>[M] information; // in the rows, about each such move, if sigma is 1
  array[C] int<lower=0, upper=1> weak; // whether they say so little that root is worth a pass over them
  vector<lower=0>[C] root_precision; // keeps steps in root short where the rows say nothing

  int<lower=1> P; // shared coefficients
  matrix[M, P] following; // how the effects move with them
  matrix[N, P] x; // how eta then moves
  matrix[P, P] x_information;
  int<lower=0> K; // exchanges between the coefficients and the effects that leave eta as it is
  matrix[P, K] exchange_coef;
  matrix[M, K] exchange_effects;
  int<lower=1> G; // gaps, which must be positive: between cut points, or of a known sign
  matrix[G, P] gap;
  vector[G] gap_base;
  vector<lower=0>[G] gap_count;

  array[C] int<lower=0, upper=6> scale_family;
  array[C] vector[2] scale_prior;
  array[2] int<lower=0, upper=6> noise_family;
  array[2] vector[2] noise_prior;
  real log_unit; // of y, in which the priors on scales and on sigma are stated
  real<lower=0> lkj;

  int<lower=0> warmup;
  int<lower=1> kept;
  int<lower=1> thin;
  int<lower=1, upper=kept> effects_every; // kept draws
}
transformed data {
  real cap = family == normal_code() ? positive_infinity() : 3;
  vector[2] noise_unit = [log_unit, 0]';
  int entries = 0; // of root
  for (c in 1 : C) {
    entries += c - first[c] + 1;
  }
}
parameters {
  vector[P] first_coef;
  vector[M] first_effects;
  vector[C * C] first_root;
  vector[2] first_noise;
}
generated quantities {
  matrix[P, kept] coef_draws;
  matrix[entries, kept] root_draws;
  matrix[2, kept] noise_draws;
  vector[kept] log_likelihood;
  matrix[M, kept %/% effects_every] effect_draws;
  {
    vector[P] coef = first_coef;
    vector[M] effects = first_effects;
    matrix[C, C] root = to_matrix(first_root, C, C, 0);
    vector[2] noise = first_noise;
    vector[N] eta = base + x * coef;
    vector[M] rest = effects - following * coef;
    for (c in 1 : C) {
      vector[start[c + 1] - start[c]] own = rest[start[c] : start[c + 1] - 1];
      eta += value[c] .* own[level[c]];
      rest -= direction[c] .* own[unit[c]];
    }
    vector[N] fit;
    vector[N] score;
    (fit, score) = fit_and_score(eta, y, n, family, noise);
    vector[N] next_eta;
    vector[N] next_fit;
    vector[N] next_score;
    real coef_step = 1;
    real stretch_step = 0.3;
    vector[M] effect_step = ones_vector(M);
    matrix[C, C] root_step = rep_matrix(1, C, C);
    vector[2] noise_step = rep_vector(inv_sqrt(1 + weight), 2);

    for (sweep in 1 : warmup + kept * thin) {
      int adapts = sweep <= warmup;
      real sharpness = family <= student_code() ? exp(-2 * noise[1]) : 1;
      {
        // The shared coefficients, with the effects following.
        matrix[M, P] pull;
        for (p in 1 : P) {
          pull[ : , p] = whitened(following[ : , p], root, start, first);
        }
        matrix[P, P] prior_precision = add_diag(crossprod(pull), 1);
        matrix[P, P] factor = cholesky_decompose(sharpness * x_information + prior_precision);
        vector[P] prior_slope = -coef - (whitened(effects, root, start, first)' * pull)';
        vector[G] gaps = gap_base + gap * coef;
        vector[P] slope = mdivide_left_tri_low(factor, (score' * x + (gap_count ./ expm1(gaps))' * gap)' + prior_slope);
        vector[P] step = step_rng(slope, rep_vector(coef_step, P), cap);
        vector[P] change = mdivide_right_tri_low(step', factor)';
        vector[G] next_gaps = gaps + gap * change;
        next_eta = eta + x * change;
        (next_fit, next_score) = fit_and_score(next_eta, y, n, family, noise);
        vector[P] next_slope = mdivide_left_tri_low(factor,
                                 (next_score' * x + (gap_count ./ expm1(next_gaps))' * gap)' + prior_slope
                                 - prior_precision * change);
        int accept = accepted_rng(
                                  sum(next_fit - fit)
                                  + dot_product(change, prior_slope - 0.5 * prior_precision * change)
                                  + log_gap_terms(next_gaps, gap_count) - log_gap_terms
                                  (gaps, gap_count)
                                  + sum(log_reversal(step, slope, next_slope, rep_vector(coef_step, P), cap)));
        if (accept) {
          coef += change;
          effects += following * change;
          eta = next_eta;
          fit = next_fit;
          score = next_score;
        }
        coef_step = adapts ? adapted(coef_step, accept) : coef_step;
      }
      if (K > 0) {
        // Exchanges that the rows cannot see. Their prior is Gaussian, and changes much with an uncertain scale.
        matrix[M, K] pull;
        for (k in 1 : K) {
          pull[ : , k] = whitened(exchange_effects[ : , k], root, start, first);
        }
        matrix[K, K] factor = cholesky_decompose(crossprod(pull) + crossprod(exchange_coef));
        vector[K] slope = -(coef' * exchange_coef + whitened(effects, root, start, first)' * pull)';
        vector[K] change = mdivide_right_tri_low(
                             step_rng(mdivide_left_tri_low(factor, slope), ones_vector(K), positive_infinity())',
                             factor)';
        vector[P] next_coef = coef + exchange_coef * change;
        if (accepted_rng(
                         log_gap_terms(gap_base + gap * next_coef, gap_count)
                         - log_gap_terms(gap_base + gap * coef, gap_count))) {
          coef = next_coef;
          effects += exchange_effects * change;
        }
      }
      for (c in 1 : C) {
        // A column's effects, each accepted on its own.
        int L = start[c + 1] - start[c];
        vector[L] sizes = effect_step[start[c] : start[c + 1] - 1];
        vector[M] pull = whitened(direction[c], root, start, first);
        vector[L] prior_precision = sums_by(pull .* pull, unit[c], L);
        vector[L] prior_slope = -sums_by(pull .* whitened(effects, root, start, first), unit[c], L);
        vector[L] width = inv_sqrt(sharpness * information[start[c] : start[c + 1] - 1] + prior_precision);
        vector[L] slope = width .* (sums_by(value[c] .* score, level[c], L) + prior_slope);
        vector[L] step = step_rng(slope, sizes, cap);
        vector[L] change = width .* step;
        if (family == normal_code()) {
          // The step is an exact draw.
          effects += direction[c] .* change[unit[c]];
          for (i in 1 : N) {
            eta[i] += value[c, i] * change[level[c, i]];
            score[i] = sharpness * n[i] * (y[i] - eta[i]);
            fit[i] = -0.5 * score[i] * (y[i] - eta[i]);
          }
          continue;
        }
        for (i in 1 : N) {
          next_eta[i] = eta[i] + value[c, i] * change[level[c, i]];
        }
        (next_fit, next_score) = fit_and_score(next_eta, y, n, family, noise);
        vector[L] gain = change .* (prior_slope - 0.5 * prior_precision .* change);
        vector[L] next_slope = prior_slope - prior_precision .* change;
        for (i in 1 : N) {
          gain[level[c, i]] += next_fit[i] - fit[i];
          next_slope[level[c, i]] += value[c, i] * next_score[i];
        }
        gain += log_reversal(step, slope, width .* next_slope, sizes, cap);
        array[L] int accept;
        for (l in 1 : L) {
          accept[l] = accepted_rng(gain[l]);
          change[l] *= accept[l];
          effect_step[start[c] + l - 1] = adapts ? adapted(sizes[l], accept[l]) : sizes[l];
        }
        effects += direction[c] .* change[unit[c]];
        for (i in 1 : N) {
          if (accept[level[c, i]]) {
            eta[i] = next_eta[i];
            fit[i] = next_fit[i];
            score[i] = next_score[i];
          }
        }
      }
      for (c in 1 : C) {
        if (scale_family[c] == fixed_code()) {
          continue;
        }
        int L = start[c + 1] - start[c];
        int a = first[c];
        int b = last[c];
        for (k in a : (weak[c] ? c : 0)) {
          // An entry of root, with the standard normal variables held: quick where the rows say little.
          vector[M] standard = whitened(effects, root, start, first);
          vector[L] amount = standard[start[k] : start[k + 1] - 1];
          vector[M] moved = direction[c] .* amount[unit[c]];
          vector[M] followers = moved;
          followers[start[c] : start[c + 1] - 1] = zeros_vector(L);
          vector[M] pull = whitened(followers, root, start, first);
          vector[N] along;
          for (i in 1 : N) {
            along[i] = value[c, i] * amount[level[c, i]];
          }
          real prior_precision = dot_self(pull);
          real prior_slope = -dot_product(pull, standard);
          real width = inv_sqrt(
                                sharpness * dot_product(information[start[c] : start[c + 1] - 1], amount .* amount)
                                + prior_precision + root_precision[c]);
          vector[1] slope = [width * (dot_product(along, score) + prior_slope - root_precision[c] * root[c, k])]';
          vector[1] step = step_rng(slope, [root_step[c, k]]', cap);
          real change = width * step[1];
          matrix[C, C] next_root = root;
          next_root[c, k] += change;
          next_eta = eta + change * along;
          (next_fit, next_score) = fit_and_score(next_eta, y, n, family, noise);
          vector[1] next_slope = [width
                                  * (dot_product(along, next_score) + prior_slope - prior_precision * change
                                     - root_precision[c] * next_root[c, k])]';
          int accept = accepted_rng(
                                    sum(next_fit - fit) + change * (prior_slope - 0.5 * prior_precision * change)
                                    + log_root_prior(next_root[a : b, a : b], scale_family[c], scale_prior[c],
                                                     log_unit, lkj)
                                    - log_root_prior(root[a : b, a : b], scale_family[c], scale_prior[c], log_unit,
                                                     lkj)
                                    + sum(log_reversal(step, slope, next_slope, [root_step[c, k]]', cap)));
          if (accept) {
            root = next_root;
            effects += change * moved;
            eta = next_eta;
            fit = next_fit;
            score = next_score;
          }
          root_step[c, k] = adapts ? adapted(root_step[c, k], accept) : root_step[c, k];
        }
        if (c == b && L > b - a + 1) {
          // The whole covariance, with the effects held: quick where the rows say much.
          matrix[L, b - a + 1] standard = to_matrix(whitened(effects, root, start, first)[start[a] :
                                                    start[b + 1] - 1], L,
                                                    b - a + 1);
          matrix[b - a + 1, b - a + 1] ratio = inv_wishart_cholesky_rng(L, cholesky_decompose(crossprod(standard)));
          matrix[b - a + 1, b - a + 1] next_root = root[a : b, a : b] * ratio;
          if (accepted_rng(
                           log_covariance_prior(next_root, scale_family[c], scale_prior[c], log_unit, lkj)
                           - log_covariance_prior(root[a : b, a : b], scale_family[c], scale_prior[c], log_unit, lkj)
                           + (b - a + 2) * sum(log(diagonal(ratio))))) {
            root[a : b, a : b] = next_root;
          }
        }
      }
      if (family == binomial_code() && C > 0 && min(scale_family) != fixed_code()) {
        // Everything at once: binary rows say little about the size of eta when their groups are small.
        vector[N] along = eta - base;
        real width = inv_sqrt(1 + 0.02 * weight);
        int dimensions = P + entries;
        vector[1] slope = [width * (dot_product(along, score) - dot_self(coef) + dimensions)]';
        vector[1] step = step_rng(slope, [stretch_step]', cap);
        real stretch = exp(width * step[1]);
        next_eta = base + stretch * along;
        (next_fit, next_score) = fit_and_score(next_eta, y, n, family, noise);
        vector[1] next_slope = [width
                                * (stretch * dot_product(along, next_score) - dot_self(stretch * coef) + dimensions)]';
        real gain = sum(next_fit - fit) + dimensions * log(stretch) + 0.5 * (1 - square(stretch)) * dot_self(coef)
                    + log_gap_terms(gap_base + gap * coef * stretch, gap_count)
                    - log_gap_terms(gap_base + gap * coef, gap_count);
        for (c in 1 : C) {
          if (c == last[c]) {
            gain += log_root_prior(stretch * root[first[c] : c, first[c] : c], scale_family[c], scale_prior[c],
                                   log_unit, lkj)
                    - log_root_prior(root[first[c] : c, first[c] : c], scale_family[c], scale_prior[c], log_unit, lkj);
          }
        }
        int accept = accepted_rng(gain + sum(log_reversal(step, slope, next_slope, [stretch_step]', cap)));
        if (accept) {
          coef *= stretch;
          effects *= stretch;
          root *= stretch;
          eta = next_eta;
          fit = next_fit;
          score = next_score;
        }
        stretch_step = adapts ? adapted(stretch_step, accept) : stretch_step;
      }
      for (j in {1, 2, 1, 2}) {
        // The noise: for the normal, once, from its likelihood; otherwise by a random walk.
        if (noise_family[j] == fixed_code()) {
          continue;
        }
        vector[2] next_noise = noise;
        real gain = 0;
        if (family == normal_code()) {
          next_noise[1] += 0.5 * log(-2 * sum(fit) / chi_square_rng(weight));
        } else {
          next_noise[j] += noise_step[j] * std_normal_rng();
        }
        (next_fit, next_score) = fit_and_score(eta, y, n, family, next_noise);
        if (family != normal_code()) {
          gain = sum(next_fit - fit) + log_noise_terms(family, next_noise, weight, count, count_weight)
                 - log_noise_terms(family, noise, weight, count, count_weight);
        }
        int accept = accepted_rng(
                                  gain
                                  + positive_prior([next_noise[j] + noise_unit[j]]', noise_family[j],
                                                   noise_prior[j, 1], noise_prior[j, 2])
                                  - positive_prior([noise[j] + noise_unit[j]]', noise_family[j], noise_prior[j, 1],
                                                   noise_prior[j, 2]));
        if (accept) {
          noise = next_noise;
          fit = next_fit;
          score = next_score;
        }
        noise_step[j] *= adapts ? (accept ? 1.13 : 0.91) : 1;
        if (family == normal_code()) {
          break;
        }
      }
      if (sweep > warmup && (sweep - warmup) % thin == 0) {
        int draw = (sweep - warmup) %/% thin;
        int entry = 0;
        for (c in 1 : C) {
          for (k in first[c] : c) {
            entry += 1;
            root_draws[entry, draw] = root[c, k];
          }
        }
        coef_draws[ : , draw] = coef;
        noise_draws[ : , draw] = noise;
        log_likelihood[draw] = sum(fit) + log_noise_terms(family, noise, weight, count, count_weight)
                               + log_gap_terms(gap_base + gap * coef, gap_count);
        if (draw % effects_every == 0) {
          effect_draws[ : , draw %/% effects_every] = effects;
        }
      }
      if (sweep % 20 == 0) {
        print("Iteration: ", sweep, " / ", warmup + kept * thin);
      }
    }
  }
}
