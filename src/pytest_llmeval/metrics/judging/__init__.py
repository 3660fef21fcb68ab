"""How any judge is asked and its reply read. The metrics that ask are in judged/."""
