"""Reading and screening logs. Nothing here fits a model."""
