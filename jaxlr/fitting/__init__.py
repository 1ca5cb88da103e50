"""From checked inputs to a model: `fit`, `sweep`, and the one `run` that serves them both."""
