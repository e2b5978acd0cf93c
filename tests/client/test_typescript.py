import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kit import ROOT, copy_example, missing, write
from tests.kit.browser import browsing
from tests.kit.clients import FRONTEND, find_node, run_node
from tests.test_docs import blocks

pytestmark = pytest.mark.process

PACKAGE = ROOT / "clients/typescript"
TSC = PACKAGE / "node_modules/typescript/bin/tsc"
WRONG = """
    import type { RunEvent } from "@outlast/client";

    export function text(event: RunEvent): string {
      // @ts-expect-error Only some events have it.
      event.delta;
      return event.type === "text" ? event.delta : "";
    }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project in which the package is installed, as built from today's source."""
    TSC.exists() or missing("TypeScript")
    folder = write(tmp_path_factory.mktemp("project"), {"package.json": '{"type": "module"}'})
    installed = folder / "node_modules/@outlast/client"
    subprocess.run([find_node(), TSC, "-p", PACKAGE, "--outDir", installed / "dist"], check=True)
    shutil.copy(PACKAGE / "package.json", installed)
    (installed / "node_modules").symlink_to(PACKAGE / "node_modules")
    return folder


async def test_every_verb_although_replies_are_lost(project, remote, live):
    built = project / "node_modules/@outlast/client/dist/index.js"
    id, seqs = json.loads(await run_node(Path(__file__).with_name("story.js"), built, *remote))
    assert seqs == [event.seq async for event in live.runs.events(id)]


async def test_its_types_are_those_of_the_api(project, api, tmp_path):
    await run_node(PACKAGE / "generate.js", str(api.base_url), tmp_path / "schema.ts")
    current = (PACKAGE / "src/schema.ts").read_text()
    assert (tmp_path / "schema.ts").read_text() == current, "run `npm run generate`"


async def test_the_manuals_example_is_well_typed_and_runs_in_a_browser(project, serve, tmp_path):
    server = serve(copy_example("support", tmp_path))
    [example] = blocks(ROOT / "docs/clients.md", "ts")
    write(
        project,
        {"main.ts": example.replace("http://127.0.0.1:4242", server.url), "wrong.ts": WRONG},
    )
    options = [
        "--strict",
        "--module",
        "nodenext",
        "--target",
        "es2022",
        "--noEmit",
        "--skipLibCheck",
    ]
    await run_node(TSC, *options, "main.ts", "wrong.ts", cwd=project)
    bundling = [FRONTEND / "node_modules/.bin/esbuild", "main.ts", "--bundle", "--format=esm"]
    bundle = subprocess.check_output(bundling, cwd=project, text=True)
    async with browsing(server.url) as visit:
        page = await visit("/health")
        async with page.expect_console_message(lambda line: "refund_id" in line.text):
            await page.add_script_tag(content=bundle, type="module")
