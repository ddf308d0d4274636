"""offcopy under GNU's names: in a real build, and in the cases that the scenes do not reach."""

import os
import subprocess

import pytest

from labkit.scenes import USER, snapshot

CONFIGURE = """AC_INIT([greet], [1.0])
AM_INIT_AUTOMAKE([foreign subdir-objects])
LT_INIT
AC_PROG_CC
AC_CHECK_HEADERS([unistd.h])
AC_CONFIG_HEADERS([config.h])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
"""
MAKEFILE = """lib_LTLIBRARIES = libgreet.la
libgreet_la_SOURCES = src/greet.c
bin_PROGRAMS = greet
greet_SOURCES = src/main.c
greet_LDADD = libgreet.la
dist_doc_DATA = README
"""


def test_an_autotools_build_installs_the_same_files(scratch, gnu, links):
    package, results = scratch / "package", []
    (package / "src").mkdir(parents=True)
    (package / "configure.ac").write_text(CONFIGURE)
    (package / "Makefile.am").write_text(MAKEFILE)
    (package / "README").write_text("Greets.\n")
    (package / "src/greet.c").write_text("int greet(void) { return 0; }\n")
    (package / "src/main.c").write_text("int greet(void); int main(void) { return greet(); }\n")
    subprocess.run(["autoreconf", "--install"], cwd=package, check=True)
    script = """../package/configure --prefix=/opt/greet CFLAGS=-O1 && make dist-gzip &&
        make install DESTDIR="$PWD/installed" && tar tf greet-1.0.tar.gz | sort > listing &&
        make distclean"""
    for programs in (gnu, links):
        build = scratch / "build"
        build.mkdir()
        environment = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
        subprocess.run(script, shell=True, cwd=build, env=environment, check=True)
        (build / "greet-1.0.tar.gz").unlink()
        files = {p.relative_to(build): p for p in build.rglob("*") if p.is_file()}
        results.append({name: (p.stat().st_mode, p.read_bytes()) for name, p in files.items()})
        build.rename(scratch / f"built-by-{programs.name}")
    assert any(name.name == "libgreet.so.0.0.0" for name in results[0])
    assert results[0] == results[1]


SCRIPTS = """cp; mv a; rm; rm -f; cp -T a b c; cp -t d -t d a; cp -t a b; mv -t d -T a; cp a b no
cp --re a b; cp --no-such a b; cp -Q a b; cp a b --suffix; cp --verbose=1 a b; cp -S
cp --sparse=sometimes a b; cp --backup=n a b; cp --preserve=,mode a b; cp --update=n a b
cp -ls a b; cp -bn a b; cp --reflink --sparse=always a c; mv -b --exchange a b
VERSION_CONTROL=bad cp -b a b; cp --preserve=context a c; cp --context=x a c; cp -Z a c
touch -- -x; rm -x; rm --no-pres a; rm --preserve-root=some a; rm --interactive=n a
rm -rf . .. d/. d/../; rm -f a/x nowhere ''; rm ''; cp '' c; cp a ''
touch "$(printf 'n\\nl\\377')" "q'\\""; cp -v n* q* d; rm -v n* q*; rm "$(printf '\\033[2J')"
cp -fbv a a; cp -fb --backup=numbered -v a a; cp -bv a~ a; cp a a~; mv -b a~ a
cp -v a a d; mkdir e; cp b e/a; cp -v a e/a d; mv -v a e/a d; cp --backup=t -v b e/a d
chmod 0 a; cp -bv a b; cp -fv b a; cat a
mkfifo p; echo hi > p & cp p c; wait; cp -R p p2; cp -R --copy-contents /dev/null n
mkfifo p; cat p > got & cp a p; wait; cp a /dev/null; cp /dev/null a; echo hi | cp /dev/stdin b
cp a /dev/full; cp -v a c > /dev/full; rm -v a > /dev/full
mkfifo d/p; echo hi > d/p & cp -r --copy-contents d e; wait
ln -s nowhere l; cp a l; cp -f a l; POSIXLY_CORRECT=1 cp a l; cp --remove-destination -v a l
ln -s d l; mkdir -p s/l; touch s/l/f; cp -rT s .; cp -rvT --keep-d --copy-contents s .
yes | rm -I a b c d; echo n | rm -rI d; yes | rm -ri d; chmod 0 b; rm ---presume-input-tty b
mv -v --exchange a b; mv -vT --exchange a d; mv -n --debug a b; cp -n --debug b d
mkdir -p x/y w; chmod 0 x/y; rm -r x; mkdir -p x/y/z; chmod 0 x/y; rm -r x; cp -r x w
cp -v --parents d/../a d; mkdir -p x/y; touch x/y/f; chmod 500 x/y; cp -pv --parents x/y/f d
cp --attributes-only a b; cp --attributes-only a c; ln -s a l; cp -a --attributes-only l b
ln a h; mv a h; cp a h; cp -l a h; cp -b a h; mv -v -b a h; ln -s h s; mv s h; mv h s"""


@pytest.mark.parametrize("script", SCRIPTS.splitlines())
def test_a_script_cannot_tell_the_difference(scratch, mount, gnu, links, script):
    outcomes = []
    for programs in (gnu, links):
        directory = mount("tmpfs") / "work"
        directory.mkdir()
        os.chown(directory, USER, USER)
        lines = "echo A > a; echo B > b; mkdir d; " + script.replace("; ", "; echo $?; ")
        done = subprocess.run(
            ["bash", "-c", lines],
            cwd=directory,
            env={"PATH": f"{programs}:/usr/bin", "LC_ALL": "C"},
            user=USER,
            group=USER,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        outcomes.append((done.returncode, done.stdout, done.stderr, snapshot(directory)))
    assert outcomes[1] == outcomes[0]
