"""English's inflection, WordNet and sentence splitter."""
