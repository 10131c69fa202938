"""The one representation of an expression: sums of products of factors, in the slots of a form."""
