"""From the name of an environment to a vector of copies that give frames."""
