"""Detection of gate commands that discard changes."""

import pytest

from kxm_compile.rules.commands import find_destructive_command


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("rm -rf build", "rm -rf"),
        ("/bin/rm -f build -R", "rm -rf"),
        ("rm --recursive --force build", "rm -rf"),
        ("git reset HEAD~1 --hard", "git reset --hard"),
        ("git -C api clean -xfd", "git clean -f"),
        ("git checkout -- src", "git checkout --"),
        ("git restore .", "git restore ."),
        ("git restore *", "git restore ."),
        ("rm -f report.xml", None),
        ("rm -r -- -f", None),
        ("rm --preserve-root -f report.xml", None),
        ("git reset --soft HEAD", None),
        ("git clean -n", None),
        ("git checkout main", None),
        ("git diff -- .", None),
        ("git -C", None),
        ("echo rm -rf", None),
        ("", None),
    ],
)
def test_destructive_commands(command, expected):
    assert find_destructive_command(command.split()) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cd build && rm -rf * && true", None),
        ("cd build &&\n  make clean && (rm -rf ./*)", None),
        ("cd build && sh -c 'rm -rf .'", None),
        ("cd out && cd cache && cd .. && rm -rf $PWD", None),
        ("rm -rf build", None),
        ("rm -rf ./*", "rm -rf"),
        ("rm -rf $PWD", "rm -rf"),
        ("cd build; rm -rf *", "rm -rf"),
        ("cd build && make; rm -rf *", "rm -rf"),
        ("cd build || rm -rf *", "rm -rf"),
        ("true || cd build && rm -rf *", "rm -rf"),
        ("(cd build && make) && rm -rf *", "rm -rf"),
        ("cd build && cd .. && rm -rf *", "rm -rf"),
        ("cd build && cd - && rm -rf *", "rm -rf"),
        ("cd build && rm -rf ../*", "rm -rf"),
        ('cd "$DIRECTORY" && rm -rf *', "rm -rf"),
        ("cd build && git reset --hard", "git reset --hard"),
    ],
)
def test_rm_in_a_script_is_destructive_only_in_the_checkout_root(script, expected):
    assert find_destructive_command(["sh", "-c", script]) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git ls-files -m | xargs git checkout --", "git checkout --"),
        ("git ls-files -mz | xargs -0 -n 1 -I {} git checkout -- {}", "git checkout --"),
        ("echo | xargs -n1 env A=1 sh -c 'git clean -fd'", "git clean -f"),
        ("git ls-files | xargs wc -l", None),
        ("find . -name __pycache__ | xargs rm -rf", None),
        ("echo | xargs", None),
    ],
)
def test_the_command_of_xargs_is_checked(script, expected):
    assert find_destructive_command(["sh", "-c", script]) == expected
