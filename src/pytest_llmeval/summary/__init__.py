"""A run reduced to the rows and figures that the history stores and the pages show."""
