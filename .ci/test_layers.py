"""The check of layers, on small workspaces that break it in each way."""

import pytest
from layers import faults

PACKAGE = '[package]\nname = "{}"\n[dependencies]\n'


def check(top, files, crates=("app",), modules=None):
    files = {
        "Cargo.toml": PACKAGE.format("app"),
        "src/lib.rs": "mod a; mod b; pub use a::A as Alias;",
        "src/a.rs": "use crate::b::B; pub struct A(B);",
        **files,
    }
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    return list(faults(top, list(crates), modules or {}))


@pytest.mark.parametrize(
    "use",
    [
        "use crate::a::A;",
        "use crate::{a::{self, A as _}};",
        "use crate::Alias;",
        "use super::a; fn f(_: a::A) {}",
        "use crate::a::*; fn f(_: A) {}",
        "pub use crate::a::A; fn f(_: A) {}",
        "fn f() { self::super::a::A::new(); }",
        "fn f() { Vec::<crate::a::A>::new(); }",
        "fn f() { assert!(g(crate::a::A::new())); }",
        "macro_rules! m { () => { $crate::a::A }; }",
        "mod inner { impl super::super::Alias {} }",
        "#[cfg(not(test))] use crate::a::A;",
    ],
)
def test_a_cycle_is_found_however_it_is_spelled(tmp_path, use):
    [fault] = check(tmp_path, {"src/b.rs": f"pub struct B;\n{use}"})
    title, there, back = fault.splitlines()
    assert title == "app: an import cycle"
    assert there == "  src/a.rs:1 uses crate::b::B of src/b.rs"
    assert back.startswith("  src/b.rs:2 uses ") and back.endswith(" of src/a.rs")


@pytest.mark.parametrize(
    "use",
    [
        "pub use crate::a::A;",
        "#[cfg(test)]\n/// Tests.\nmod tests { use crate::a::A; }",
        "#[cfg(test)] mod tests;",
        '/// [`crate::a::A`]\nconst TEXT: &str = "crate::a::A";',
    ],
)
def test_what_is_no_use_makes_no_cycle(tmp_path, use):
    assert check(tmp_path, {"src/b.rs": f"pub struct B;\n{use}"}) == []


def test_a_child_may_use_its_parent_unless_the_parent_uses_it(tmp_path):
    files = {"src/b/mod.rs": "mod c; pub struct B;", "src/b/c.rs": "pub fn f(_: super::B) {}"}
    assert check(tmp_path, files) == []
    files["src/b/mod.rs"] += "fn g() { c::f(B) }"
    assert "src/b/mod.rs:1 uses c::f of src/b/c.rs" in check(tmp_path, files)[0]


def test_modules_keep_their_order_and_all_have_a_row(tmp_path):
    def ordered(*rows):
        return check(tmp_path, {"src/b.rs": "pub struct B;"}, modules={"app": list(rows)})

    assert ordered("b", "a", "lib") == ordered("a b", "lib") == []
    assert ordered("a", "b", "lib") == [
        "app: a is below b\n  src/a.rs:1 uses crate::b::B of src/b.rs"
    ]
    assert ordered("a", "lib") == ["app: modules that MODULES does not list: b"]


def test_crates_depend_only_on_earlier_rows(tmp_path):
    files = {
        "Cargo.toml": PACKAGE.format("app") + 'base = "1"',
        "crates/base/Cargo.toml": PACKAGE.format("base"),
        "src/b.rs": "pub struct B;",
    }
    assert check(tmp_path, files, ["base", "app"]) == []
    for rows in (["app", "base"], ["app base"]):
        assert check(tmp_path, files, rows) == ["app: depends on base, which is not below it"]
    assert check(tmp_path, files, ["app"]) == ["base: CRATES does not list it"]
