"""A call, from what the model wrote to its result: read, infer, mend, check, run."""
