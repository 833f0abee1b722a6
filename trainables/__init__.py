"""How one trial trains: data, models, Composer algorithms, state-dict tools and the Ray Trainable."""
