"""Networks, action distributions, the normaliser, and the policy and critic made of them."""
