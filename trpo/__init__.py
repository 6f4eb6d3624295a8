"""Trust Region Policy Optimization for gymnasium environments."""
