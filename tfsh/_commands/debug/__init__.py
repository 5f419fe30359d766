"""Commands that find what is wrong with a model, and write it out anew."""
