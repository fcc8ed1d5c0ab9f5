// The rule probabilities of a context-free grammar, given sentences that have several parses:
//
//   p[the rules of a non-terminal] ~ Dirichlet(shape)
//   P(sentence) = the sum, over its parses, of the product of p[rule] for each use of a rule
//
// The uses that all of a sentence's parses share are conjugate, and are already counted in shape. What is left of the
// parse forests is a set of choices. A choice is a sum of terms, and a term is a product of rule probabilities and of
// earlier choices, so the inside algorithm is one pass over them. Each rule that appears in a term has a cell, and the
// other rules of its non-terminal share one.
// target is the normalised density of z, times the product of the sentences' choices.
data {
  int<lower=1> G; // non-terminals
  int<lower=2> C; // cells
  array[G + 1] int<lower=1, upper=C + 1> cell_start; // each non-terminal's cells are adjacent
  vector<lower=0>[C] shape;

  int<lower=1> N; // choices, each after those that it uses
  int<lower=2> T; // terms
  array[N + 1] int<lower=1, upper=T + 1> term_start; // each choice's terms are adjacent
  vector[T] log_weight; // parses that use the same rules are one term
  vector<lower=0>[N] uses; // how often the corpus multiplies by each choice

  int<lower=0> F; // entries of a sparse terms x cells matrix: the power of each cell in each term
  vector<lower=0>[F] power_value;
  array[F] int<lower=1, upper=C> power_column;
  array[T + 1] int<lower=1, upper=F + 1> power_start;

  int<lower=0> L; // links, each of which multiplies a term by an earlier choice
  array[L] int<lower=1, upper=T> link_term;
  array[L] int<lower=1, upper=N> link_choice;
  array[N + 1] int<lower=1, upper=L + 1> link_start; // the links of each choice's terms are adjacent

  vector[C] centre; // the logits at the mode; one of each non-terminal is held at 0
  matrix[C, C - G] root; // of their covariance there
  real log_determinant; // of root, without its rows of zeros
}
transformed data {
  real log_constant = log_determinant - sum(lgamma(shape));
  for (g in 1 : G) {
    log_constant += lgamma(sum(shape[cell_start[g] : cell_start[g + 1] - 1]));
  }
}
parameters {
  vector[C - G] z; // nearly standard normal
}
model {
  vector[C] log_p = centre + root * z;
  for (g in 1 : G) {
    log_p[cell_start[g] : cell_start[g + 1] - 1] = log_softmax(log_p[cell_start[g] : cell_start[g + 1] - 1]);
  }
  // The Dirichlet density, with the Jacobian of the softmax.
  target += log_constant + dot_product(shape, log_p);

  vector[T] log_term = log_weight + csr_matrix_times_vector(T, C, power_value, power_column, power_start, log_p);
  vector[N] log_inside;
  for (n in 1 : N) {
    int first = term_start[n];
    int last = term_start[n + 1] - 1;
    for (link in link_start[n] : link_start[n + 1] - 1) {
      log_term[link_term[link]] += log_inside[link_choice[link]];
    }
    // Most choices have two terms, for which the scalar form is much quicker.
    if (last == first + 1) {
      log_inside[n] = log_sum_exp(log_term[first], log_term[last]);
    } else {
      log_inside[n] = log_sum_exp(log_term[first : last]);
    }
  }
  target += dot_product(uses, log_inside);
}
