import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace.testing import Call
from tests.support.agents import Driver, calling

EXAMPLE = Path(__file__).parents[2] / "examples" / "support"


@pytest.fixture
def shop_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-B",
            "-m",
            "uvicorn",
            "shop:app",
            "--fd",
            str(listener.fileno()),
        ]
        with subprocess.Popen(command, cwd=EXAMPLE, pass_fds=[listener.fileno()]) as shop:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            shop.kill()


def test_the_support_agent(serve, sim, shop_url, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "support", ignore=shutil.ignore_patterns("data"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    server = serve(folder=folder, env={"SHOP_URL": shop_url, "PATH": path}, start=False)
    assert server.command("skill", "add", "skills/refund-policy", "--publish").returncode == 0
    checked = server.command("check")
    assert (checked.returncode, "warning" in checked.stdout) == (0, False), checked.stdout

    driver = Driver(server.start(), sim, "support")
    task = calling(Call("search_handbook", query="warranty"), answer="Two years.")
    message = calling(
        [Call("load_skill", name="refund-policy"), Call("order", order_id="A-1001")],
        Call("librarian", task=task),
        Call("refund", order_id="A-1001", reason="It hurts."),
    )
    waiting = server.post(message).headers["X-Run-Id"]
    assert [call["tool"] for call in driver.pending(waiting)] == ["refund"]
    assert driver.decided(waiting, approve=True)["status"] == "completed"

    policy, order, advice, refund = driver.told(message)
    assert "at most 30 days ago" in policy
    assert '"status":"delivered"' in order
    assert "guaranteed for 10 years" in driver.told(task)[0]
    assert advice == "Two years."
    assert '"status":"refunded"' in refund
