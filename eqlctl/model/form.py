"""How parameters give rates: an explicit rate for each state, or a Lagrangian or a rigid chain for joints."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import sympy
from pydantic import Field

from eqlctl.errors import EqlctlError
from eqlctl.model.chain import Chain
from eqlctl.model.mechanics import Mechanics
from eqlctl.model.operators import CALLS
from eqlctl.model.trees import from_trees, require_size, to_tree
from eqlctl.schema import Schema

SIDES = ("lowest", "highest")
MOST_WORDS = 8  # of a term, in a parameter's name


class MechanicsTrees(Schema):
    """`Mechanics` as expression trees."""

    joints: tuple[tuple[str, str], ...]
    mass: tuple[tuple[Any, ...], ...]
    potential: Any
    forces: tuple[Any, ...]


class ChainTrees(Schema):
    """`Chain` as expression trees."""

    joints: tuple[tuple[str, str], ...]
    slides: tuple[bool, ...]
    links: tuple[tuple[Any, ...], ...]
    gravity: Any
    forces: tuple[Any, ...]


class Form(Schema):
    """Expression trees over the names of variables and parameters.

    Attributes:
        equations: the rate of each state that is not part of a joint.
        parts: names that stand for trees of their own in the equations.
        bounds: for each state that has any, the parameters at which it stops below and above.
    """

    equations: dict[str, Any]
    mechanics: MechanicsTrees | None = None
    chain: ChainTrees | None = None
    parts: dict[str, Any] = Field(default_factory=dict)
    bounds: dict[str, tuple[str | None, str | None]] = Field(default_factory=dict)

    @classmethod
    def of(
        cls,
        equations: Mapping[str, sympy.Expr],
        mechanics: Mechanics | Chain | None = None,
        parts: Mapping[str, sympy.Expr] | None = None,
    ) -> "Form":
        form = cls(equations=dict(equations), parts=dict(parts or {}))
        if mechanics:
            field, kind = ("chain", ChainTrees) if isinstance(mechanics, Chain) else ("mechanics", MechanicsTrees)
            form = form.replace(**{field: kind(**{name: getattr(mechanics, name) for name in kind.model_fields})})
        return form.mapped(lambda expression, _: to_tree(expression))

    def mapped(self, change: Callable[[Any, str], Any]) -> "Form":
        """With `change(tree, place)` in place of each tree. Both halves of the mass matrix share their places."""
        equations = {name: change(tree, name) for name, tree in self.equations.items()}
        mapped = self.replace(
            equations=equations, parts={name: change(tree, name) for name, tree in self.parts.items()}
        )
        if chain := self.chain:
            links = [[change(tree, f"link{k}") for tree in link] for k, link in enumerate(chain.links, 1)]
            forces = [change(tree, f"Q{joint}") for joint, tree in enumerate(chain.forces, 1)]
            mapped = mapped.replace(chain=chain.replace(links=links, gravity=change(chain.gravity, "g"), forces=forces))
        if not (old := self.mechanics):
            return mapped
        mass = [
            [change(tree, f"M{min(i, j)}{max(i, j)}") for j, tree in enumerate(row, 1)]
            for i, row in enumerate(old.mass, 1)
        ]
        forces = [change(tree, f"Q{joint}") for joint, tree in enumerate(old.forces, 1)]
        return mapped.replace(mechanics=old.replace(mass=mass, potential=change(old.potential, "V"), forces=forces))

    def bounded(self, state: str, side: int, taken: Collection[str]) -> tuple["Form", str]:
        """With a bound below (side 0) or above (1), and the name of its parameter, which is none of those taken."""
        name, ends = re.sub(r"\W+", "_", f"{state}__{SIDES[side]}"), list(self.bounds.get(state, (None, None)))
        while name in taken:
            name += "_"
        ends[side] = name
        return self.replace(bounds=self.bounds | {state: tuple(ends)}), name

    def require_size(self) -> None:
        trees: list[Any] = []
        self.mapped(lambda tree, _: trees.append(tree))
        require_size(trees)

    def parts_in(self, names: Mapping[str, sympy.Expr]) -> dict[str, sympy.Expr]:
        return dict(zip(self.parts, from_trees(list(self.parts.values()), names)))

    def in_sympy(self, names: Mapping[str, sympy.Expr]) -> tuple[dict[str, sympy.Expr], Mechanics | Chain | None]:
        """The explicit rates and the mechanics, with each name replaced by its symbol or number."""
        self.require_size()
        names = {**names, **self.parts_in(names)}
        written = self.mapped(lambda tree, _: from_trees([tree], names)[0])
        if written.chain and written.mechanics:
            raise EqlctlError("a model is a Lagrangian or a rigid chain, and not both")
        if written.chain:
            return written.equations, Chain(**dict(written.chain))
        return written.equations, Mechanics(**dict(written.mechanics)) if written.mechanics else None

    def parametrised(self, variables: Collection[str], unnamed: Collection[str] | None = None) -> tuple["Form", dict]:
        """The form with its constants named for their place and term, as `omega__sin_theta`, and what each replaced.

        The constants are the symbols in `unnamed` or, without those, the numbers. Exponents, ±1 and whole numbers
        within a function are structure, and stay. An argument or a denominator that recurs shares its constants.
        """
        self.require_size()
        replaced: dict[str, Any] = {}
        copies: Counter[str] = Counter()
        shared: dict[str, Any] = {}

        def is_constant(tree: Any, is_argument: bool) -> bool:
            if unnamed is not None:
                return isinstance(tree, str) and tree in unnamed
            return _is_number(tree) and (isinstance(tree, float) or not (is_argument or tree in (-1, 0, 1)))

        def named(constant: Any, place: str, term: list[Any]) -> str:
            stem = name = re.sub(r"\W+", "_", f"{place}__{'_'.join(words(term)[:MOST_WORDS]) or 1}")
            while name in replaced or name in variables:
                copies[stem] += 1
                name = f"{stem}__{copies[stem] + 1}"
            replaced[name] = constant
            return name

        def words(trees: list[Any]) -> list[str]:
            found = []
            for tree in trees:
                match tree:
                    case ["Pow", base, int(power)] if power > 0:
                        found += [*words([base]), str(power)]
                    case [str(name), *operands]:
                        found += [name] * (name in CALLS) + words(operands)
                    case str() if tree in variables:
                        found.append(tree)
            return found

        def once(key: Any, make: Callable[..., Any], *arguments: Any) -> Any:
            if repr(key) not in shared:
                shared[repr(key)] = make(*arguments)
            return shared[repr(key)]

        def lift(tree: Any, place: str, is_argument: bool = False, term: list[Any] | None = None) -> Any:
            if is_constant(tree, is_argument):
                return once(tree, named, tree, place, term or []) if unnamed else named(tree, place, term or [])
            match tree:
                case ["Pow", base, power]:
                    inside = f"{place}__{'denominator' if power == -1 else 'base'}"
                    power = lift(power, f"{place}__exponent", True, [base]) if unnamed else power
                    return ["Pow", once(tree, lift, base, inside, is_argument), power]
                case ["Add" | "Mul" as name, *operands]:
                    return [name, *(lift(each, place, is_argument, operands * (name == "Mul")) for each in operands)]
                case [str(name), *operands] if name in CALLS:
                    inside = f"{place}__inside_{name}"
                    return [name, *(once([_is_number(a) and tree, a], lift, a, inside, True) for a in operands)]
            return tree

        return self.mapped(lambda tree, place: once((place, tree), lift, tree, place)), replaced


def _is_number(tree: Any) -> bool:
    return isinstance(tree, int | float) or (isinstance(tree, list) and tree[:1] == ["Rational"])
