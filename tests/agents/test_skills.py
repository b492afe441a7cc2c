from contextlib import chdir

import pytest
from typer.testing import CliRunner

from tailrace.cli import app
from tailrace.errors import ConfigError
from tailrace.testing import Call
from tailrace.tools.skill_folder import read_skill
from tests.support.agents import Driver
from tests.support.server import new_id

CONFIG = '[agents.agent]\nskills = ["refunds", "tone"]'


@pytest.fixture(scope="module")
def driver(serve_for_module, sim, new_database):
    env = {"TAILRACE_DATABASE_URL": new_database(), "TAILRACE_TOKEN": new_id()}
    return Driver(serve_for_module(env=env, files={"tailrace.toml": CONFIG}), sim)


@pytest.fixture
def skill(driver):
    """Runs `tailrace skill` beside the server."""

    def skill(*args):
        with chdir(driver.server.folder):
            return CliRunner().invoke(
                app, ["skill", *map(str, args)], env=driver.server.environment
            )

    return skill


def folder_of(parent, name, body, files=None):
    main = f"---\nname: {name}\ndescription: All about {name}.\n---\n{body}".encode()
    for path, content in ({"SKILL.md": main} | (files or {})).items():
        (parent / name / path).parent.mkdir(parents=True, exist_ok=True)
        (parent / name / path).write_bytes(content)
    return parent / name


def load(skill, **arguments):
    return Call("load_skill", name=skill, **arguments)


def test_a_draft_is_for_testers_until_it_is_published(driver, skill, tmp_path):
    def loaded():
        channels = {}, {"channel": "tester"}, {"channel": "previewer"}
        return [driver.results(load("tone"), **channel)[0] for channel in channels]

    assert "without the skill tone until it is published" in driver.server.log
    assert "version 1 is a draft" in skill("add", folder_of(tmp_path, "tone", "Be dry.")).output
    assert "tone" not in driver.offered().system
    assert driver.results(load("tone"), channel="tester") == ["Be dry."]

    skill("publish", "tone")
    assert "version 1 is published" in skill("add", tmp_path / "tone").output
    skill("add", folder_of(tmp_path, "tone", "Be warm."))
    assert loaded() == ["Be dry.", "Be warm.", "Be warm."]
    assert "tone 1 2 All about tone." in " ".join(skill("list").output.split())

    skill("publish", "tone")
    assert loaded() == ["Be warm."] * 3
    skill("publish", "tone", "--version", 1)
    assert loaded() == ["Be dry."] * 3
    assert "has no version 9" in skill("publish", "tone", "--version", 9).output
    skill("remove", "tone")
    assert "tone" not in driver.offered(channel="tester").system
    assert skill("publish", "tone").exit_code == 1


def test_a_new_description_is_a_new_version(skill, tmp_path):
    main = folder_of(tmp_path, "greeting", "Say hello.") / "SKILL.md"
    skill("add", main, "--publish")
    main.write_text(main.read_text().replace("All about", "Only for"))
    assert "version 2 is published" in skill("add", main, "--publish").output
    assert "Only for greeting." in skill("list").output


def test_a_skill_is_read_on_demand_and_only_from_its_own_files(driver, skill, tmp_path):
    files = {"references/a.md": b"Page A", "scripts/go.sh": b"echo hi", ".env": b"KEY=1"}
    folder = folder_of(tmp_path, "refunds", "THE-RULES", files | {"logo.png": b"\x89PNG"})
    (folder / "link.md").symlink_to(driver.server.folder / "tailrace.toml")
    added = skill("add", folder, "--publish").output
    assert "logo.png is left out" in added
    assert "link.md is left out" in added
    skill("add", folder_of(tmp_path, "unlisted", "Other"), "--publish")

    prompt = driver.offered()
    assert "- refunds: All about refunds." in prompt.system
    assert b"THE-RULES" not in prompt.raw
    paths = [None, "./references/a.md", "scripts/go.sh", ".env", "link.md", "../unlisted/SKILL.md"]
    calls = [*(load("refunds", file=path) for path in paths), load("unlisted")]
    main, page, program, *refused = driver.results(calls)
    assert main.startswith("THE-RULES")
    assert main.endswith("references/a.md, scripts/go.sh")
    assert (page, program) == ("Page A", "echo hi")
    assert all("no such" in text for text in refused)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nname: no\r\ndescription: Say no.\r\n---\r\nA\r\n---\r\nB\r\n",
        "\n--- \nname:\xa0'no'\ndescription: >\n  Say\n  no.\nmetadata: {v: 1}\n---\t\n\nA\n---\nB",
    ],
)
def test_skill_files_as_editors_save_them(tmp_path, text):
    (tmp_path / "SKILL.md").write_bytes(text.encode())
    read = read_skill(tmp_path / "SKILL.md")
    assert (read.name, read.description, read.files) == ("no", "Say no.", {"SKILL.md": "A\n---\nB"})


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"# Refunds", "between two --- lines"),
        (b"---\nname: Refunds\ndescription: x\n---", "name: 'Refunds' cannot be"),
        (b"---\nname: a\n---", "description: Say when"),
        (b"---\nname: \x1b[1ma\n---", "control character"),
        (b"---\n- a\n---", "name: '' cannot be"),
        (b"---\nname: a\ndescription: Use when: x\n---", "line 3: This is not valid YAML"),
        ("---\nname: a\n---".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(tmp_path, content, told):
    (tmp_path / "SKILL.md").write_bytes(content)
    with pytest.raises(ConfigError, match=rf"SKILL\.md.*{told}"):
        read_skill(tmp_path)
