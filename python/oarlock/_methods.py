"""The base class that holds Variable's operators and tensor methods."""


class VariableMethods:
    """Empty until `_tensor/methods.py` fills it, because the tensor functions need Variable.

    The stub beside this file shows the filled class to type checkers and editors.
    """
