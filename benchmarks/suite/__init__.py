"""What compare.py times: the cases, and a program that runs them in each peer."""
