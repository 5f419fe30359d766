"""The old name of `_model/reader.py`."""

from tfsh._model.read.find import SAVED_MODEL_FILES as SAVED_MODEL_FILES
from tfsh._model.reader import load_library as load_library
from tfsh._model.reader import load_model as load_model
