"""What every dynamic programme here shares: successor lists, models, the solver and compilation."""
