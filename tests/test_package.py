import ast
import configparser

from monai.bundle import ComponentLocator

from tests.helpers import ROOT, python

PACKAGE = ROOT / "monai_dilated"
# Each part may import those before it. The first three know tensors only.
ORDER = "attention layers nets errors runtime shards io bundle transforms data evaluation inference training"
ORDER += " components entry api demo cli"


def test_imports_run_one_way():
    order, wrong = ORDER.split(), []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if part != "__init__" else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("monai_dilated."):
                wrong += [(path.name, node.module)] * (order.index(node.module.split(".")[1]) > order.index(part))
    assert not wrong


def test_the_wheel_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("__init__.py")}
    assert set(config["options"]["packages"].split()) == found | {"monai_dilated.bundles"}


def test_importing_registers_the_networks_and_loads_no_compiler_nor_a_broken_natten(tmp_path):
    (tmp_path / "natten.py").write_text("raise OSError('a broken install')")
    script = """
import sys, torch, monai, monai_dilated
assert not {"numba", "triton", "natten"} & sys.modules.keys()
for name in ("DilatedUNet", "STCUNet"):
    net = monai.bundle.ConfigParser({"net": dict(_target_=name, spatial_dims=2, in_channels=1, out_channels=2)}).net
    assert type(net) is getattr(monai.networks.nets, name) is getattr(monai_dilated, name)
    print(tuple(net(torch.zeros(1, 1, 9, 8)).shape))
"""
    assert python("-c", script, cwd=tmp_path).stdout == "(1, 2, 9, 8)\n" * 2


def test_none_of_our_classes_shares_a_short_name_with_one_of_monais():
    locator = ComponentLocator()
    names = [
        n.name for p in PACKAGE.rglob("*.py") for n in ast.parse(p.read_text()).body if isinstance(n, ast.ClassDef)
    ]
    assert not [name for name in names if name[0] != "_" and isinstance(locator.get_component_module_name(name), list)]
