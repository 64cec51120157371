"""Finding sentences, words, entities and phrases, and mining pairs. Start at `annotator.py`."""
