"""The docs' examples run. Each page's files are laid over a copy of the example shop."""

import re
import shlex
import subprocess
import sys
import typing

import pytest
import typer

from outlast.cli import app
from outlast.core.error_codes import CATALOGUE, ErrorCode
from tests.kit import PYTEST, ROOT, copy_example, references, write
from tests.kit.clients import FRONTEND, find_node
from tests.kit.servers import outlast

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, *languages):
    return re.findall(rf"```(?:{'|'.join(languages)})\n(.*?)```", page.read_text(), re.S)


def files_of(page):
    return {re.match(r"# (\S+)\n", text)[1]: text for text in blocks(page, "python", "toml")}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, serve):
    files = files_of(page)
    shop = write(copy_example("support", tmp_path), files)
    tests = [name for name in files if name.startswith("tests/")]
    env = {"OUTLAST_URL": serve(shop).url} if "client.py" in files else {}
    commands = [[name] for name in ("client.py", "script.py") if name in files]
    if not (commands or tests):
        checked = outlast("check", cwd=shop)
        assert checked.returncode == 0, checked.stdout + checked.stderr
        return
    for command in commands or [[*PYTEST, *tests]]:
        done = subprocess.run([sys.executable, *command], cwd=shop, env=env, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_frontend_s_example_runs(tmp_path, serve):
    [script] = blocks(ROOT / "docs/agui.md", "js")
    env = {"OUTLAST_URL": serve(copy_example("support", tmp_path)).url}
    command = [find_node(), "--input-type=module"]
    done = subprocess.run(
        command, input=script, cwd=FRONTEND, env=env, capture_output=True, text=True
    )
    assert ('"refund_id": 1' in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_do_as_shown(page, tmp_path, serve):
    is_readme = page == "README.md"
    files = {} if is_readme else files_of(ROOT / page)
    server = serve(write(copy_example("support", tmp_path), files))
    ids = {"RUN": "", "WAIT": ""}
    for block in blocks(ROOT / page, "console"):
        for command, shown in re.findall(r"\$ outlast (.*)\n([^$]*)", block):
            if command.startswith("runs show"):
                server.run_when(ids["RUN"], "completed")
            done = server.cli(*(ids.get(word, word) for word in shlex.split(command)))
            ids |= {
                found[1].upper(): found[0]
                for found in re.finditer(r"(run|wait)_\w{24}", done.stdout)
            }
            assert done.returncode == 0
            assert shown.replace("RUN", ids["RUN"]).strip() in done.stdout
        server.kill()
        server.start()
    assert ('"refund_id": 1' if is_readme else "Paid") in done.stdout


@pytest.mark.parametrize("page", references.PAGES, ids=lambda p: p.name)
def test_a_generated_page_is_current(page):
    assert page.read_text() == references.PAGES[page](), "run `make docs`"


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.M)
            assert anchor in [
                "",
                *(re.sub("[.']", "", h.lower()).replace(" ", "-") for h in headings),
            ]


def test_every_code_is_documented():
    assert set(typing.get_args(ErrorCode)) == set(CATALOGUE)


def test_each_command_and_option_that_the_docs_name_exists():
    root, unknown = typer.main.get_command(app), []
    for page in (*PAGES, *ROOT.glob("examples/*/README.md")):
        for line in re.findall(r"(?:`|\$ |^ *)outlast ([a-z][^`\n|<>#]*)", page.read_text(), re.M):
            command, words = root, line.split()
            while getattr(command, "commands", None) and words and words[0][0].islower():
                command = command.commands.get(words.pop(0))
            options = {
                "--help",
                *(o for p in getattr(command, "params", ()) for o in (*p.opts, *p.secondary_opts)),
            }
            if command is None or {*re.findall(r"--[a-z-]+", line)} - options:
                unknown.append((page.name, line))
    assert unknown == []


@pytest.mark.ci
@pytest.mark.process
def test_the_site_builds_with_no_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "request_approval" in (tmp_path / "api/outlast/index.html").read_text()
    listed = re.findall(r"\]\((.+)\)", (tmp_path / "llms.txt").read_text())
    assert {*listed} == {str(page.relative_to(tmp_path)) for page in tmp_path.rglob("*.md")}
