/**
 * Log prior density of log_x, up to a constant, where x has one of the positive priors.
 * The codes are those of hbstan.priors; 0 is a fixed value, which has no density.
 */
real positive_prior(vector log_x, int family, real a, real b) {
  if (family == 1) { // Gamma(shape a, rate b)
    return a * sum(log_x) - b * sum(exp(log_x));
  } else if (family == 2) { // LogNormal(a, b)
    return -0.5 * dot_self((log_x - a) / b);
  } else if (family == 3) { // Pareto(minimum a, shape b); the caller keeps x above a
    return -b * sum(log_x);
  } else if (family == 4) { // HalfNormal(scale a)
    return sum(log_x) - 0.5 * sum(exp(2 * log_x)) / square(a);
  } else if (family == 5) { // HalfStudentT(df a, scale b)
    return sum(log_x) - 0.5 * (a + 1) * sum(log1p_exp(2 * log_x - log(a * square(b))));
  } else if (family == 6) { // LogLogistic(scale a, shape b)
    return b * sum(log_x) - 2 * sum(log1p_exp(b * (log_x - log(a))));
  }
  return 0;
}
