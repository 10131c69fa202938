"""The one representation of an expression: sums of products of factors, in the slots of a form."""

from eqlctl.learn.expression.columns import Columns, Symbols
from eqlctl.learn.expression.formula import Formula
from eqlctl.learn.expression.terms import Factor, Monomial, Polynomial, Slot, Term, argument, times, variable
from eqlctl.learn.expression.values import Values
from eqlctl.learn.expression.vocabulary import Vocabulary

__all__ = ["Columns", "Factor", "Formula", "Monomial", "Polynomial", "Slot", "Symbols", "Term", "Values", "Vocabulary"]
__all__ += ["argument", "times", "variable"]
