"""A contract for import-linter, named in .importlinter."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """A module whose name starts with an underscore is imported only from within its package."""

    def check(self, graph, verbose):
        leaks = sorted(
            (importer, module)
            for module in graph.modules
            for package, _, name in [module.rpartition(".")]
            if name.startswith("_")
            for importer in graph.find_modules_that_directly_import(module)
            if not f"{importer}.".startswith(f"{package}.")
        )
        return ContractCheck(kept=not leaks, metadata={"leaks": leaks})

    def render_broken_contract(self, check):
        for importer, module in check.metadata["leaks"]:
            output.print_error(f"{importer} -> {module}")
