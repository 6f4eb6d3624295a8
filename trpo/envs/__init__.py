"""Environments behind one contract, `Envs`: real transitions only, each with its true successor."""
