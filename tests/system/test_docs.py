import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]
ARCHITECTURE = ROOT / "docs/architecture.md"


def test_the_settings_reference_is_what_the_code_says():
    script = runpy.run_path(str(ROOT / "docs/make_settings.py"))
    assert script["PAGE"].read_text() == script["page"](), "run: python docs/make_settings.py"


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(
        r"`((?:agent|ch_daemon|epc_server|fleet\w+|hw_tests|tests)/[\w/.]*)`", ARCHITECTURE.read_text()
    )
    assert len(named) > 30 and [path for path in named if not (ROOT / path).exists()] == []


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in (ROOT / "README.md", *pages):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [
        page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()
    ] == []
