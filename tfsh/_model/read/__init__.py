"""Recognise and read the files of a model."""
