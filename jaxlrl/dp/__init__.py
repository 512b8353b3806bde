"""What every dynamic programme here shares: successor lists, models, solvers and their precision."""
