"""Finds which files of a Rust crate use which.

A file uses another if it names an item that the other defines, however many re-exports lie
between them. `mod x;` and a `pub use` whose name the file does not use itself count for nothing,
and neither does code under `#[cfg(test)]`. Method calls name no path, and are not seen.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))
ONLY_IN_TESTS = re.compile(r"#\[cfg\((all\()?test\b")
SCOPED = {"scoped_identifier", "scoped_type_identifier"}
WORDS = {"identifier", "type_identifier", "crate", "self", "super", "metavariable"}
MACRO_INPUT = {"token_tree", "token_repetition"}
# The fields of syntax nodes that declare a name which is no item.
LOCAL_NAMES = {"parameter": "pattern", "let_declaration": "pattern", "enum_variant": "name"}

RustPath = tuple[str, ...]


@dataclass(frozen=True, order=True)
class Edge:
    source: Path
    target: Path
    line: int
    path: str


@dataclass(eq=False)
class Module:
    file: Path
    # Where the files of its children are.
    directory: Path
    parent: Module | None = None
    children: dict[str, Module] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    # The paths that each name is imported from. Globs are under "*".
    imports: defaultdict[str, list[RustPath]] = field(default_factory=lambda: defaultdict(list))
    mentions: list[tuple[RustPath, int]] = field(default_factory=list)


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def path_of(node: Node | None) -> RustPath:
    if node and node.type in SCOPED:
        return (*path_of(node.child_by_field_name("path")), text(node.child_by_field_name("name")))
    if node and node.type == "generic_type":
        return path_of(node.child_by_field_name("type"))
    return (text(node),) if node else ()


def use_tree(node: Node, prefix: RustPath = ()) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` brings in, with its path."""
    path = prefix + path_of(node.child_by_field_name("path"))
    if node.type == "use_list":
        for child in node.named_children:
            yield from use_tree(child, prefix)
    elif node.type == "scoped_use_list":
        yield from use_tree(node.named_children[-1], path)
    elif node.type == "use_as_clause":
        yield text(node.child_by_field_name("alias")), path
    elif node.type == "use_wildcard":
        yield "*", prefix + path_of(next(iter(node.named_children), None))
    elif node.type == "self":
        yield prefix[-1], prefix
    elif node.type in SCOPED | WORDS:
        yield path_of(node)[-1], prefix + path_of(node)


def macro_paths(tokens: Node) -> Iterator[tuple[RustPath, int]]:
    """The parser leaves a macro's input as tokens, so paths are put together here."""
    path: RustPath = ()
    previous = ""
    for token in tokens.children:
        if path and token.type != "::" and previous != "::":
            yield path, token.start_point.row + 1
            path = ()
        if token.type in WORDS and previous != ".":
            path += (text(token).replace("$crate", "crate"),)
        previous = token.type


def outside_tests(node: Node) -> Iterator[Node]:
    is_test = False
    for child in node.named_children:
        if child.type == "attribute_item":
            is_test |= bool(ONLY_IN_TESTS.match(text(child)))
        elif not child.type.endswith("comment"):
            if not is_test:
                yield child
            is_test = False


def read_module(module: Module, declaration: Node) -> None:
    name = text(declaration.child_by_field_name("name"))
    directory = module.directory / name
    if body := declaration.child_by_field_name("body"):
        module.children[name] = Module(module.file, directory, module)
        read(module.children[name], body)
    else:
        file = directory / "mod.rs"
        file = file if file.exists() else directory.with_suffix(".rs")
        module.children[name] = read_file(Module(file, directory, module))


def read(module: Module, node: Node) -> None:
    local = node.child_by_field_name(LOCAL_NAMES[node.type]) if node.type in LOCAL_NAMES else None
    is_item = node.type.endswith("_item") or node.type == "macro_definition"
    defined = node.child_by_field_name("name") if is_item else None
    if defined and node.parent and is_module_body(node.parent):
        module.items.add(text(defined))
    if node.type in MACRO_INPUT:
        module.mentions += macro_paths(node)
    for child in outside_tests(node):
        line = child.start_point.row + 1
        if child == defined or (child == local and child.type == "identifier"):
            continue
        if child.type == "mod_item":
            read_module(module, child)
        elif child.type == "use_declaration":
            for name, path in use_tree(child.named_children[-1]):
                module.imports[name].append(path)
                if child.children[0].type != "visibility_modifier":
                    module.mentions.append((path, line))
        elif child.type in SCOPED | WORDS and node.type not in MACRO_INPUT:
            if node.type not in SCOPED:
                module.mentions.append((path_of(child), line))
            read(module, child)
        elif child.type != "visibility_modifier":
            read(module, child)


def is_module_body(node: Node) -> bool:
    return node.parent is None or node.parent.type == "mod_item"


def read_file(module: Module) -> Module:
    tree = PARSER.parse(module.file.read_bytes())
    if tree.root_node.has_error:
        raise SyntaxError(f"cannot parse {module.file}")
    read(module, tree.root_node)
    return module


Trail = frozenset[tuple[Module, str, bool]]


def look_up(module: Module, name: str, as_module: bool, trail: Trail) -> Iterator[Module | Path]:
    """The modules that `name` means in `module`, or the files that define it as an item.

    A module and a function may share a name. `as_module` says that more of the path follows.
    """
    if (module, name, as_module) in trail:
        return
    trail |= {(module, name, as_module)}
    if as_module and name in module.children:
        yield module.children[name]
    elif name in module.items:
        yield module.file
    elif name in module.imports:
        for path in module.imports[name]:
            yield from resolve(module, path, as_module, trail)
    else:
        for path in module.imports.get("*", []):
            for origin in resolve(module, path, True, trail):
                if isinstance(origin, Module):
                    yield from look_up(origin, name, as_module, trail)


def resolve(
    module: Module, path: RustPath, as_module: bool = False, trail: Trail = frozenset()
) -> Iterator[Module | Path]:
    if not path:
        yield module
    elif path[0] == "self":
        yield from resolve(module, path[1:], as_module, trail)
    elif path[0] == "super":
        yield from resolve(module.parent or module, path[1:], as_module, trail)
    elif path[0] == "crate":
        yield from resolve(module.parent or module, path[not module.parent :], as_module, trail)
    else:
        for found in look_up(module, path[0], as_module or len(path) > 1, trail):
            if isinstance(found, Module):
                yield from resolve(found, path[1:], as_module, trail)
            else:
                yield found


def descendants(module: Module) -> Iterator[Module]:
    yield module
    for child in module.children.values():
        yield from descendants(child)


def edges(root: Path) -> list[Edge]:
    """For the crate whose root file this is: the first use that each file makes of each other."""
    found: dict[tuple[Path, Path], Edge] = {}
    for module in descendants(read_file(Module(root, root.parent))):
        for path, line in module.mentions:
            for target in resolve(module, path):
                if isinstance(target, Path) and target != module.file:
                    edge = Edge(module.file, target, line, "::".join(path))
                    found.setdefault((module.file, target), edge)
    return sorted(found.values())
