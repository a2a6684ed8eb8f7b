"""Why the shape appears: the dull explanations, and the parts of the model that write it."""
