"""The peers. In each module, `load(job)` gives a Run for every stream of the layout."""
