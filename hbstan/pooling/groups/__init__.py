"""One value per group: a rate of successes, a rate of events, or a mean."""
