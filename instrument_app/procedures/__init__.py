"""What the bench can do: one frozen parameter class and one function each."""
