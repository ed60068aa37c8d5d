"""An import-linter contract of our own, since its `protected` one would need an entry for every package."""

from collections.abc import Iterator

import grimp
from importlinter import Contract, ContractCheck, fields, output


class PackagesAreUsedThroughTheirInit(Contract):
    """No module imports a private one, or one inside a private folder, of a package that it is not in itself."""

    root = fields.StringField()

    def check(self, graph: grimp.ImportGraph, verbose: bool) -> ContractCheck:
        # Built again, because the other contracts leave out imports that are only for type checking.
        whole = grimp.build_graph(str(self.root), cache_dir=None)
        reaches = [
            f"{importer} imports {imported}. Import from {package}, and export the name there."
            for importer in sorted(whole.modules)
            for imported in sorted(whole.find_modules_directly_imported_by(importer))
            if "._" in imported and (package := next(_closed_to(importer, imported), None))
        ]
        return ContractCheck(kept=not reaches, metadata={"reaches": reaches})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for reach in check.metadata["reaches"]:
            output.print_error(reach, bold=False)


def _closed_to(importer: str, imported: str) -> Iterator[str]:
    """The packages that hold `imported` and not `importer`, the outermost first."""
    parts = imported.split(".")
    packages = (".".join(parts[:length]) for length in range(1, len(parts)))
    return (package for package in packages if not f"{importer}.".startswith(f"{package}."))
