"""Arrays in, numbers out. Everything here is robust, linear in time, and blind to the loss's scale."""
