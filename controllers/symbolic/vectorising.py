"""Running one function at many stages as operations on vectors, so that CasADi interprets each operation only once."""

import math

import casadi as ca

WIDTH = 40  # stages at a time


def as_symbols(matrices: list[ca.SX]) -> tuple[ca.SX, ca.SX, list[ca.SX]]:
    """The distinct entries that are no constants, a symbol for each, and the matrices in terms of those."""
    entries = {each.element_hash(): each for matrix in matrices for each in matrix.nonzeros() if not each.is_constant()}
    terms = ca.SX.sym("terms", len(entries))
    symbols = dict(zip(entries, terms.elements()))
    rebuilt = [
        ca.SX(
            matrix.sparsity(),
            ca.vertcat(ca.SX(0, 1), *(symbols.get(each.element_hash(), each) for each in matrix.nonzeros())),
        )
        for matrix in matrices
    ]
    return ca.vertcat(*entries.values()), terms, rebuilt


def vectorised(function: ca.Function) -> ca.Function:
    """As `function.map(WIDTH)`, for one of SX whose arguments and single result are dense columns."""
    given = [ca.MX.sym("given", function.numel_in(index), WIDTH) for index in range(function.n_in())]
    rows, work, results = [ca.horzsplit(each.T) for each in given], dict[int, ca.MX](), dict[int, ca.MX]()
    for step in range(function.n_instructions()):
        operation, sources, places = (
            read(step) for read in (function.instruction_id, function.instruction_input, function.instruction_output)
        )
        if operation == ca.OP_OUTPUT:
            results[places[1]] = work[sources[0]] + ca.MX.zeros(WIDTH)
        elif operation == ca.OP_INPUT:
            work[places[0]] = rows[sources[0]][sources[1]]
        elif operation == ca.OP_CONST:
            work[places[0]] = ca.MX(function.instruction_constant(step))
        else:
            work[places[0]] = (ca.MX.unary, ca.MX.binary)[len(sources) - 1](operation, *map(work.get, sources))
    return ca.Function(function.name(), given, [ca.hcat([results[place] for place in sorted(results)]).T])


def at_all(wide: ca.Function, tables: list[ca.MX]) -> ca.MX:
    """A `vectorised` function at any number of columns."""
    count = tables[0].size2()
    times = math.ceil(count / WIDTH)
    padded = [table[:, [min(column, count - 1) for column in range(times * WIDTH)]] for table in tables]
    return wide.map(times)(*padded)[:, :count]
