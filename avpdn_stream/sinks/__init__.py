"""One file for each kind of output. `pipeline.SINKS` lists them."""
