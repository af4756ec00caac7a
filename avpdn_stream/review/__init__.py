"""Work on stored results, without the model: reports and annotated video."""
