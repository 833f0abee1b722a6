"""The search among tuned trials that `run` and `fit` share: a portfolio, promotion and branches."""
