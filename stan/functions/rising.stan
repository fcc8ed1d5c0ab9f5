/**
 * Sum of log(a (a + 1) ... (a + n - 1) / a^n) over many counts n and shapes a = exp(log_shape).
 *
 * Each term is a sum of log1p(i / a) over i < n, which is accurate however large a is. The values of i, pooled
 * over the counts, arrive as a few weighted nodes per shape. Negative weights give a denominator.
 */
real log_rising_sum(vector log_shape, data vector node, data vector weight, array[] int owner) {
  vector[rows(log_shape)] inverse = exp(-log_shape);
  return dot_product(weight, log1p(node .* inverse[owner]));
}

/** The sum of lgamma(x) less Stirling's approximation, which is what survives when large lgammas cancel. */
real stirling_error(vector x) {
  vector[rows(x)] inverse = inv(x);
  // Sums of powers bound the largest element; max would force Stan's slower memory layout on every caller.
  if (dot_self(inverse) < 1e-6) {
    return sum(inverse) / 12;
  }
  vector[rows(x)] squared = square(inverse);
  vector[rows(x)] fourth = square(squared);
  if (sum(fourth) < 1e6 && dot_self(square(fourth)) < 5.0 ^ -16) {
    return dot_product(inverse, 1.0 / 12 - squared / 360 + fourth / 1260);
  }
  return sum(lgamma(x)) - dot_product(x - 0.5, log(x)) + sum(x) - 0.5 * log(2 * pi()) * rows(x);
}

/** As log_rising_sum, when every count has a shape of its own and nothing can be pooled. */
real log_rising_each(vector shape, data vector count) {
  vector[rows(count)] total = shape + count;
  return dot_product(total - 0.5, log1p(count ./ shape)) - sum(count) + stirling_error(total)
         - stirling_error(shape);
}
