"""Rollouts, advantages, update rules and the loop. Nothing here prints or touches a file."""
