"""New graphs made from old ones: flattened, frozen, cut out or instrumented."""
