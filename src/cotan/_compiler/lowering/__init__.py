"""From a graph to statements over buffers."""
