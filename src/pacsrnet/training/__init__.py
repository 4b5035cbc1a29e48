"""Lightning's side: the module, the data module, callbacks and the run folder."""
