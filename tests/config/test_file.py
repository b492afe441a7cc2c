import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tailrace.agents.registry import check_declarations
from tailrace.cli import app
from tailrace.config import load_config
from tailrace.config.file import RESERVED_NAMES
from tailrace.errors import ConfigError

ROOT = Path(__file__).parents[2]
HTTP = '[tools.t]\ntype = "http"\n'
URL = HTTP + 'url = "https://shop.example/"\n'
MCP = '[tools.t]\ntype = "mcp"\n'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text):
    Path("tailrace.toml").write_bytes(text.encode())
    config = load_config(None)
    check_declarations(config, {})
    return config


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("[agent.a]", "agent", "Did you mean `agents`?"),
        ("[agents.a]\nsub-agents = []", "agents.a.sub-agents", "Did you mean `sub_agents`?"),
        ('[agents.a]\ntools = "web"', "agents.a.tools", "must be a list"),
        ('[agents.a]\ntools = ["webb"]', "agents.a.tools", "Did you mean `web`?"),
        ('[agents.a]\nsub_agents = ["b"]', "agents.a.sub_agents", "Use one of: a"),
        ('[agents.a]\nmodel = "sonnet"', "agents.a.model", '"provider:name"'),
        ("[agents.a]\nmax_steps = 0", "agents.a.max_steps", "greater than 0"),
        ('[agents.a]\nskills = ["skills/a"]', "agents.a.skills", "tailrace skill add"),
        ('[agents.a]\ngraph = "a.py:g"\ntools = []', "agents.a.tools", "no effect"),
        ('[agents.a]\nenvironment = {K = "${UNSET}"}', "agents.a.environment.K", "or in .env"),
        ('[agents.a]\nenvironment = {K = "${A B}"}', "agents.a.environment.K", "${NAME}"),
        ('[agents.a]\ndefault_agent = "a"', "agents.a.default_agent", "above the first"),
        ("[agents.threads]", "agents.threads", "one of the server's routes"),
        ('[agents."a/b"]', "agents.a/b", "letters, digits"),
        ("[[agents]]", "agents", "must be a table"),
        ('default_agent = "agnet"', "default_agent", "Did you mean `agent`?"),
        ('[models.aliases]\n"groq:a" = "grok:b"', "models.aliases.groq:a", "`groq`"),
        ("[tools.t]", "tools.t", 'type = "http"'),
        (HTTP, "tools.t.url", "required"),
        (HTTP + 'url = "shop.example/a"', "tools.t.url", "https://"),
        (HTTP + 'url = "https://shop.example:port/"', "tools.t.url", "host"),
        (HTTP + 'url = "https://shop.example/{id}"', "tools.t.url", "not in `parameters`"),
        (HTTP + 'url = "https://{h}/"\nparameters = {h = "string"}', "tools.t.url", "host"),
        (URL + 'approval = "yes"', "tools.t.approval", "true or false"),
        (URL + "aproval = true", "tools.t.aproval", "Did you mean `approval`?"),
        (URL + 'method = "FETCH"', "tools.t.method", "'GET'"),
        (URL + 'parameters = {id = "strng"}', "tools.t.parameters.id", "`string`"),
        (URL + 'parameters = {type = "object", required = 1}', "tools.t.parameters", "`required`"),
        (URL + 'headers = {"A B" = "c"}', "tools.t.headers", "header's name"),
        (MCP, "tools.t.url", "either `url`, or `command`"),
        (MCP + 'command = "npx server"', "tools.t.command", "must be a list"),
        (MCP + 'url = "https://docs.example/{KEY}"', "tools.t.url", "{{KEY}}"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(text, key, fix):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert raised.value.message.startswith(f"tailrace.toml: {key}: ")
    assert fix in raised.value.message


def test_a_syntax_error_names_its_line():
    with pytest.raises(ConfigError, match=r"tailrace\.toml is not valid TOML.*line 2"):
        load("[agents.a]\nmodel = sonnet")
    with pytest.raises(ConfigError, match="There is a no-break space there"):
        load('default_agent =\xa0"a"')


def test_variables_come_from_the_environment_before_dot_env(monkeypatch):
    Path(".env").write_bytes("\ufeffFIRST=file\r\nSECOND=2\r\n".encode())
    monkeypatch.setenv("FIRST", "${SECOND}")
    text = "${FIRST} ${SECOND} ${THIRD:-3} $${FIRST} {{x}} $5"
    agent = load(f'\ufeff[agents.a]\r\ndescription = "{text}"\r\nenvironment.K = "{text}"').agents[
        "a"
    ]
    assert agent.description == agent.environment["K"].text == "${SECOND} 2 3 ${FIRST} {{x}} $5"


def test_the_file_knows_every_route(server):
    roots = {path.split("/")[1] for path in server.http.get("/openapi.json").json()["paths"]}
    assert {root for root in roots if re.fullmatch(r"[\w-]+", root)} <= RESERVED_NAMES | {"agent"}


def test_init_writes_a_file_that_is_valid_with_every_line_turned_on(monkeypatch):
    assert CliRunner().invoke(app, ["init"]).exit_code == 0
    assert CliRunner().invoke(app, ["check", "--offline"]).output == "tailrace.toml is valid.\n"
    monkeypatch.setenv("SHOP_KEY", "any")
    whole = re.sub(r"(?m)^# ", "", Path("tailrace.toml").read_text())
    assert [*load(whole).tools] == ["order", "refund", "docs"]
    assert CliRunner().invoke(app, ["init"]).exit_code == 1
    assert Path("tailrace.toml").read_text() == whole


@pytest.mark.parametrize("page", ["agents", "tools", "skills"])
def test_the_examples_in_the_docs_are_valid(page, monkeypatch):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "any")
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert examples
    for example in examples:
        load(example)
