// The hierarchical Pitman-Yor language model (Teh 2006):
//
//   next[context] ~ PitmanYor(discount[order], concentration[order], next[context without its oldest token])
//
// The seating of customers at tables is discrete, so this is a Gibbs sampler rather than NUTS. A cell is a context with
// a token that followed it; cells and contexts are numbered order by order. Each sweep visits the cells that have
// several customers, and then slice-samples each order's hyperparameters.
//
// A cell opens tables until a move is refused, and then closes them (lifted Metropolis). Its list of t tables for c
// customers has the weight c! / t! * product of table_weights. In most cells the moves sum over the tables' sizes,
// which are drawn afterwards. In the largest, tables are split from a host table or merged into it.
functions {
  #include functions/replay.stanfunctions
  #include functions/ngram_predictions.stanfunctions
}
data {
  int<lower=1> O; // orders
  int<lower=1> V; // vocabulary
  array[O + 1] int<lower=1> cell_start;
  array[O + 1] int<lower=1> context_start;
  array[cell_start[O + 1] - 1] int<lower=0, upper=cell_start[O + 1] - 1> parent; // the cell with the shorter context
  array[cell_start[O + 1] - 1] int<lower=1, upper=context_start[O + 1] - 1> context;
  array[cell_start[O + 1] - 1] int<lower=1> tokens; // through the cell; also the most tables that it can have
  array[O + 1] int<lower=1> uncertain_start;
  array[uncertain_start[O + 1] - 1] int<lower=1, upper=cell_start[O + 1] - 1> uncertain; // cells with several tokens
  int<lower=1> P; // n-grams whose probabilities are monitored
  array[P, O] int<lower=1, upper=cell_start[O + 1] - 1> monitored_cell;
  int<lower=1> M; // draws of each, spread evenly over the chain
  int<lower=0, upper=1> replays; // whether to move the hyperparameters and the whole seating together, too
  int<lower=1, upper=1024> most_summed; // customers, up to which a cell's moves sum over its tables' sizes
  int<lower=1> warmup; // in draws
  int<lower=1> kept;
  int<lower=1> thin; // sweeps for each draw
  vector[4] prior; // the discount's Beta shapes, 0 if it is fixed; the concentration's parameters
  int<lower=0, upper=6> family; // the concentration's prior
}
transformed data {
  int cells = cell_start[O + 1] - 1;
  int contexts = context_start[O + 1] - 1;
  // Large cells long remember how they were first seated, so that is done again once the hyperparameters are close.
  int reseated_at = 5;
  real base = 1.0 / V;
  int N = sum(tokens[cell_start[O] : ]);
  array[cells + 1] int slot = cumulative_sum(append_array({0}, tokens));
  int scored_every = max(1, kept %/% max(3, 1000000 %/% cells));
}
parameters {
  // Never sampled: this is how each chain gets a start of its own.
  vector[O] first_discount;
  vector[O] first_concentration;
}
generated quantities {
  matrix[kept, O] discount;
  matrix[kept, O] concentration;
  vector[kept] log_density; // of the seating and the hyperparameters, but for a constant
  matrix[M, P] monitored; // log probabilities
  real left_out = 0; // the mean log probability of a token, given the seating of the others
  // Posterior means: of each cell's token after its context, and of the weight that each context gives the shorter one.
  vector[cells] probability = zeros_vector(cells);
  vector[contexts] backoff = zeros_vector(contexts);
  {
    matrix[2, O] points = append_col(logit(first_discount), log(first_concentration))';
    matrix[2, O] step_size = rep_matrix(2, 2, O);
    array[O, N] int arrivals = paths_rng(O, cell_start[O], tokens, parent);
    array[O * N] int seated; // customers at each table
    array[cells] int customers;
    array[cells] int tables;
    (seated, customers, tables) = seating_rng(uniforms_rng(O, N), points, arrivals, context, context_start, V, slot);
    array[contexts] int all_customers = by_context(customers, context);
    array[contexts] int all_tables = by_context(tables, context);
    vector[size(uncertain)] rate = zeros_vector(size(uncertain)); // of moves in each sweep
    array[size(uncertain)] real credit = uniform_rng(rate, rate + 1); // a part of a move, carried over
    array[size(uncertain)] int is_merging = bernoulli_rng(rep_vector(0.5, size(uncertain)));
    array[N] int shared; // the sizes of one order's tables that have several customers
    array[O] int path;
    array[O] int picked; // the table at each shorter context that gains or loses a customer
    vector[O] fresh; // the weight of a new table
    vector[O] either; // and of any table
    vector[O] density;
    vector[cells] current; // probability, given the seating
    for (draw in 1 - warmup : kept) {
      if (replays || draw + warmup == reseated_at) {
        matrix[O, N] u;
        if (replays) {
          matrix[2, O] accepted;
          arrivals = paths_rng(O, cell_start[O], tokens, parent);
          u = uniforms_given_rng(seated, tables, points, arrivals, context, context_start, V, slot);
          (points, accepted) = replayed_rng(points, step_size, u, arrivals, context, context_start, V, prior, family);
          step_size .*= exp((draw <= 0) * (accepted - 0.3) / sqrt(draw + warmup)); // tuned in warm-up, to accept 30%
        } else {
          u = uniforms_rng(O, N);
        }
        (seated, customers, tables) = seating_rng(u, points, arrivals, context, context_start, V, slot);
        all_customers = by_context(customers, context);
        all_tables = by_context(tables, context);
      }
      if (draw <= 0) {
        // Effort follows how many tables are in doubt, until warm-up ends. After that it must not follow the seating.
        real memory = 1 - 1.0 / max(1, draw + warmup - reseated_at + 1);
        for (i in 1 : size(uncertain)) {
          int cell = uncertain[i];
          real wanted = moves_wanted(customers[cell], tables[cell], most_summed);
          wanted *= cell >= cell_start[O] ? 1 : 0.4; // shorter contexts matter less to a prediction
          rate[i] = memory * rate[i] + (1 - memory) * wanted;
        }
      }
      row_vector[O] d = inv_logit(points[1]);
      row_vector[O] theta = exp(points[2]);
      for (visit in 0 : thin * O - 1) {
        int o = O - visit % O;
        int largest = max(customers[cell_start[o] : cell_start[o + 1] - 1]);
        vector[largest] weight = table_weights(d[o], largest);
        int limit = min(largest, most_summed);
        vector[(limit * (limit + 1)) %/% 2] summed = summed_weights(d[o], limit);
        int n_shared = 0;
        for (i in uncertain_start[o] : uncertain_start[o + 1] - 1) {
          int cell = uncertain[i];
          int c = customers[cell];
          credit[i] += rate[i];
          int moves = to_int(credit[i]);
          credit[i] -= moves;
          if (c == 1) {
            continue;
          }
          path[o] = cell;
          for (up in 1 : o - 1) {
            path[o - up] = parent[path[o - up + 1]];
          }
          int has_host = c > most_summed;
          int host = slot[cell] + 1;
          int next_host = has_host;
          int row = has_host ? 0 : (c * (c - 1)) %/% 2;
          for (move in 1 : moves) {
            if (move == next_host) {
              // bring the table of a random customer to the front
              int table = size_biased_rng(seated, host, tables[cell], c, 0);
              int was_first = seated[host];
              seated[host] = seated[table];
              seated[table] = was_first;
              next_host += max(8, moves %/% 64);
            }
            if (is_merging[i] ? tables[cell] == 1 : (has_host ? seated[host] == 1 : tables[cell] == c)) {
              is_merging[i] = !is_merging[i];
              continue;
            }
            // Either way, the move weighs the state without one table against the state with it.
            int merging = is_merging[i];
            int joined_at = merging ? 0 : o; // the order at which that table's customer shares a table
            if (merging) {
              for (up in 1 : o - 1) {
                int above = path[o - up];
                picked[o - up] = size_biased_rng(seated, slot[above] + 1, tables[above], customers[above], 0);
                if (seated[picked[o - up]] > 1) {
                  joined_at = o - up;
                  break;
                }
              }
            }
            real p = base;
            for (l in 1 : o - 1) {
              int above = path[l];
              real closed = l > joined_at;
              real left = l >= joined_at;
              fresh[l] = (theta[l] + d[l] * (all_tables[context[above]] - closed)) * p;
              either[l] = fresh[l] + (customers[above] - left - d[l] * (tables[above] - closed));
              p = either[l] * (1 / (theta[l] + (all_customers[context[above]] - left)));
            }
            int t = tables[cell] - merging;
            real split = (theta[o] + d[o] * (all_tables[context[cell]] - merging)) * p;
            real merged;
            int other; // the table that is split from the host
            int part; // and its size
            if (has_host) {
              other = host + (merging ? pick_rng(t) : t);
              part = merging ? seated[other] : part_rng(seated[host]);
              int whole = seated[host] + merging * part;
              split *= weight[part] * weight[whole - part] * (whole - part);
              merged = weight[whole] * whole * t * part_chance(part, whole);
            } else {
              split *= summed[row + t + 1];
              merged = summed[row + t] * (t + 1);
            }
            real to = merging ? merged : split;
            real from = merging ? split : merged;
            if (to < from && to < from * uniform_rng(0, 1)) {
              is_merging[i] = !merging;
              continue;
            }
            int change = 1 - 2 * merging;
            tables[cell] += change;
            all_tables[context[cell]] += change;
            if (has_host) {
              seated[host] -= change * part;
              seated[other] = merging ? seated[host + t] : part;
            }
            for (up in 1 : o - 1) {
              // a table that opens or closes adds a customer to the parent, or takes one away
              int l = o - up;
              int above = path[l];
              int last = slot[above] + tables[above];
              int stops = merging ? l == joined_at : uniform_rng(0, 1) * either[l] >= fresh[l];
              if (stops && !merging) {
                picked[l] = size_biased_rng(seated, slot[above] + 1, tables[above], customers[above], d[l]);
              }
              customers[above] += change;
              all_customers[context[above]] += change;
              if (stops) {
                seated[picked[l]] += change;
                break;
              }
              tables[above] += change;
              all_tables[context[above]] += change;
              seated[merging ? picked[l] : last + 1] = merging ? seated[last] : 1;
            }
          }
          int unseated = c;
          for (table in host : slot[cell] + tables[cell]) {
            if (!has_host && moves > 0) {
              seated[table] = size_rng(unseated, slot[cell] + tables[cell] - table, weight, summed);
              unseated -= seated[table];
            }
            shared[n_shared + 1] = seated[table];
            n_shared += seated[table] > 1;
          }
        }
        int first = context_start[o];
        int last = context_start[o + 1] - 1;
        (points[ : , o], density[o]) = redrawn_rng(points[ : , o],
                                                   (tally(shared[1 : n_shared]),
                                                    tally(all_tables[first : last]),
                                                    tally(all_customers[first : last])),
                                                   prior, family);
        d[o] = inv_logit(points[1, o]);
        theta[o] = exp(points[2, o]);
      }
      if (draw > 0) {
        discount[draw] = d;
        concentration[draw] = theta;
        log_density[draw] = sum(density) - all_tables[1] * log(V);
        for (o in 1 : O) {
          for (k in context_start[o] : context_start[o + 1] - 1) {
            backoff[k] += (theta[o] + d[o] * all_tables[k]) / (theta[o] + all_customers[k]);
          }
          for (cell in cell_start[o] : cell_start[o + 1] - 1) {
            int k = context[cell];
            real inherited = (theta[o] + d[o] * all_tables[k]) * (o > 1 ? current[parent[cell]] : base);
            current[cell] = (customers[cell] - d[o] * tables[cell] + inherited) / (theta[o] + all_customers[k]);
            probability[cell] += current[cell];
          }
        }
        for (m in ((draw - 1) * M) %/% kept + 1 : (draw * M) %/% kept) {
          for (i in 1 : P) {
            monitored[m, i] = log_probability_rng(monitored_cell[i], context, customers, tables, all_customers,
                                all_tables, d, theta, V);
          }
        }
        if (draw % scored_every == 0) {
          left_out += left_out_score(seated, slot, customers, tables, all_customers, all_tables, d, theta, V, parent,
                                     context, cell_start[O]);
        }
      }
      print("Iteration: ", warmup + draw, " / ", warmup + kept);
    }
    left_out /= kept %/% scored_every;
    probability /= kept;
    backoff /= kept;
  }
}
