"""Groups of counts within outer groups, such as samples within subjects."""
