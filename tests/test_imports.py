import ast
import subprocess
import sys

from tests.support import ROOT

# A module may import only from its own part and from the lines below.
LAYERS = [
    {"cli", "worker"},
    {"training"},
    {"recorder"},
    {"session"},
    {"analysis"},
    {"storage"},
    {"learning"},
    {"optim", "envs", "models"},
    {"parallel", "processes", "presets", "seeding", "spaces"},
    {"config", "signals"},
    {"names"},
    {"errors"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "trpo" and len(name) > 1)


def test_imports_point_one_way():
    package = ROOT / "trpo"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for part in set(imported_parts(path)) - {own}:
            assert DEPTH[part] > DEPTH[own], f"{path} imports {part}"
            assert own != "optim", f"{path} imports {part}"


def test_the_commands_start_without_torch():
    modules = ", ".join(f"trpo.cli.{name}" for name in ("train", "evaluate", "export", "report"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True)
