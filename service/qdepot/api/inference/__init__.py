"""The Open Inference Protocol over REST. A model is a policy, and a model version is a number or an alias."""
