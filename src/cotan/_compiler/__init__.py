"""From a graph to a scheduled program. `pipeline` calls the passes in order."""
