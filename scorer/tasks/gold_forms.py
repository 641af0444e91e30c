"""The ways in which a file may write its gold values. Flags need them before any task is read."""

from typing import Literal

LabelsAre = Literal["names", "indices", "indices_from_1", "letters", "columns"]
