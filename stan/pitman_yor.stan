// The hierarchical Pitman-Yor language model (Teh 2006):
//
//   next[context] ~ PitmanYor(discount[order], concentration[order], next[context without its oldest token])
//
// The seating of customers at tables is discrete, so this is a Gibbs sampler rather than NUTS. Each sweep reseats
// every token, then slice-samples each order's hyperparameters from histograms of the seating.
// A cell is a context with a token that followed it. Cells and contexts are numbered order by order.
functions {
  #include functions/pitman_yor.stanfunctions
}
data {
  int<lower=1> O; // orders
  int<lower=1> V; // vocabulary
  array[O + 1] int<lower=1> cell_start;
  array[O + 1] int<lower=1> context_start;
  array[cell_start[O + 1] - 1] int<lower=0, upper=cell_start[O + 1] - 1> parent; // the cell with the shorter context
  array[cell_start[O + 1] - 1] int<lower=1, upper=context_start[O + 1] - 1> context;
  array[cell_start[O + 1] - 1] int<lower=1> tokens; // through the cell; also the most tables that it can have
  int<lower=1> warmup;
  int<lower=1> kept;
  vector[4] prior; // the discount's Beta shapes, 0 if it is fixed; the concentration's parameters
  int<lower=0, upper=6> family; // the concentration's prior
  vector<lower=0, upper=1>[O] first_discount;
  vector<lower=0>[O] first_concentration;
}
transformed data {
  int cells = cell_start[O + 1] - 1;
  int contexts = context_start[O + 1] - 1;
  array[cells + 1] int slot = cumulative_sum(append_array({0}, tokens));
}
generated quantities {
  matrix[kept, O] discount;
  matrix[kept, O] concentration;
  vector[kept] log_predictive; // the mean over tokens, each given the seating of the others
  // Posterior means, such that P(token | context) = own[cell] + backoff[context] * P(token | shorter context).
  vector[cells] own = zeros_vector(cells);
  vector[contexts] backoff = zeros_vector(contexts);
  {
    array[slot[cells + 1]] int seated = zeros_int_array(slot[cells + 1]); // customers at each table
    array[cells] int customers = zeros_int_array(cells);
    array[cells] int tables = zeros_int_array(cells);
    array[contexts] int all_customers = zeros_int_array(contexts);
    array[contexts] int all_tables = zeros_int_array(contexts);
    array[O] real d = to_array_1d(first_discount);
    array[O] real theta = to_array_1d(first_concentration * exp(family != fixed_code() ? std_normal_rng() : 0));
    array[O] int path;
    array[O] real fresh; // the weight of a new table
    for (sweep in 1 : warmup + kept) {
      real score = 0;
      real product = 1; // of the probabilities not yet in score, as a logarithm for each would be slow
      for (top in cell_start[O] : cells) {
        path[O] = top;
        for (up in 1 : O - 1) {
          path[O - up] = parent[path[O - up + 1]];
        }
        for (token in 1 : tokens[top]) {
          int cell = sweep > 1 ? top : 0; // the first sweep only seats
          while (cell > 0) {
            // remove a random customer; an emptied table removes one from the parent
            int j = slot[cell] + 1;
            real u = tables[cell] > 1 ? uniform_rng(0, customers[cell]) : 0;
            while (u >= seated[j]) {
              u -= seated[j];
              j += 1;
            }
            seated[j] -= 1;
            customers[cell] -= 1;
            all_customers[context[cell]] -= 1;
            if (seated[j] > 0) {
              break;
            }
            seated[j] = seated[slot[cell] + tables[cell]];
            tables[cell] -= 1;
            all_tables[context[cell]] -= 1;
            cell = parent[cell];
          }
          real p = 1.0 / V;
          for (o in 1 : O) {
            int k = context[path[o]];
            fresh[o] = (theta[o] + d[o] * all_tables[k]) * p;
            p = (customers[path[o]] - d[o] * tables[path[o]] + fresh[o]) / (theta[o] + all_customers[k]);
          }
          product *= p;
          if (product < 1e-100) {
            score += log(product);
            product = 1;
          }
          for (up in 0 : O - 1) {
            // seat it; a new table sends a customer to the parent
            int o = O - up;
            cell = path[o];
            real u = tables[cell] > 0 ? uniform_rng(0, customers[cell] - d[o] * tables[cell] + fresh[o]) - fresh[o]
                     : -1;
            customers[cell] += 1;
            all_customers[context[cell]] += 1;
            if (u >= 0) {
              int j = slot[cell] + 1;
              while (u >= seated[j] - d[o] && j < slot[cell] + tables[cell]) {
                u -= seated[j] - d[o];
                j += 1;
              }
              seated[j] += 1;
              break;
            }
            tables[cell] += 1;
            all_tables[context[cell]] += 1;
            seated[slot[cell] + tables[cell]] = 1;
          }
        }
      }
      for (o in 1 : O) {
        int largest = max(all_customers[context_start[o] : context_start[o + 1] - 1]);
        array[3] vector[largest] histogram = rep_array(zeros_vector(largest), 3);
        for (cell in cell_start[o] : cell_start[o + 1] - 1) {
          for (j in slot[cell] + 1 : slot[cell] + tables[cell]) {
            histogram[1, seated[j]] += 1;
          }
          own[cell] += sweep > warmup
                       ? (customers[cell] - d[o] * tables[cell]) / (theta[o] + all_customers[context[cell]]) / kept : 0;
        }
        for (k in context_start[o] : context_start[o + 1] - 1) {
          histogram[2, all_tables[k]] += 1;
          histogram[3, all_customers[k]] += 1;
          backoff[k] += sweep > warmup ? (theta[o] + d[o] * all_tables[k]) / (theta[o] + all_customers[k]) / kept : 0;
        }
        vector[2] point = redrawn_rng([logit(d[o]), log(theta[o])]',
                                      (occupied(histogram[1]), occupied(histogram[2]), occupied(histogram[3])), prior,
                                      family);
        d[o] = inv_logit(point[1]);
        theta[o] = exp(point[2]);
        if (sweep > warmup) {
          discount[sweep - warmup, o] = d[o];
          concentration[sweep - warmup, o] = theta[o];
          log_predictive[sweep - warmup] = (score + log(product)) / sum(tokens[cell_start[1] : cell_start[2] - 1]);
        }
      }
      print("Iteration: ", sweep, " / ", warmup + kept);
    }
  }
}
