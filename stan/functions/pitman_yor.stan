/** The values above 1 in a histogram, and how often each occurs, as two columns. */
matrix occupied(vector histogram) {
  matrix[rows(histogram), 2] result;
  int size = 0;
  for (n in 2 : rows(histogram)) {
    if (histogram[n] > 0) {
      size += 1;
      result[size] = [n, histogram[n]];
    }
  }
  return result[1 : size];
}

/** The sum of log((a + 1) ... (a + n - 1)) over a histogram of n. */
real log_rising_from(real a, matrix histogram) {
  return dot_product(histogram[ : , 2], lgamma(a + histogram[ : , 1]) - lgamma(a + 1));
}

/**
 * Log posterior of one order's (logit discount, log concentration), given histograms of its tables' sizes and of
 * its contexts' tables and customers. prior holds the discount's Beta shapes, then the concentration's prior.
 */
real seating_density(vector point, tuple(matrix, matrix, matrix) seating, vector prior, int family) {
  real discount = inv_logit(point[1]);
  real concentration = exp(point[2]);
  real density = positive_prior(point[2 : 2], family, prior[3], prior[4]) - log_rising_from(concentration, seating.3)
                 + log_rising_from(-discount, seating.1);
  real new_tables = dot_product(seating.2[ : , 2], seating.2[ : , 1] - 1);
  if (prior[1] > 0) {
    density += prior[1] * log_inv_logit(point[1]) + prior[2] * log1m_inv_logit(point[1]);
  }
  if (discount < 1e-10 * concentration) {
    return density + new_tables * point[2];
  }
  return density + new_tables * log(discount) + log_rising_from(concentration / discount, seating.2);
}

/** One slice-sampling update of a coordinate, shrinking a wide bracket placed at random. */
vector slice_rng(vector start, int axis, tuple(matrix, matrix, matrix) seating, vector prior, int family) {
  real height = seating_density(start, seating, prior, family) - exponential_rng(1);
  real low = start[axis] - uniform_rng(0, 6);
  real high = low + 6;
  vector[2] point = start;
  while (high - low > 1e-12) {
    point[axis] = uniform_rng(low, high);
    if (seating_density(point, seating, prior, family) >= height) {
      return point;
    } else if (point[axis] < start[axis]) {
      low = point[axis];
    } else {
      high = point[axis];
    }
  }
  return start;
}

/** Update whichever of the discount and the concentration are learnt. */
vector redrawn_rng(vector start, tuple(matrix, matrix, matrix) seating, vector prior, int family) {
  vector[2] point = start;
  if (prior[1] > 0) {
    point = slice_rng(point, 1, seating, prior, family);
  }
  if (family > 0) {
    point = slice_rng(point, 2, seating, prior, family);
  }
  return point;
}
