import json
import random
from base64 import b64encode

import pytest

from tailrace.testing import Fault, Reply, script
from tests.support.server import new_id
from tests.support.v3 import V3, text_of
from tests.support.versions import needs

needs_vision = needs("langchain-groq", "1.2")  # to know that the model "eyes" reads images
PDF = b"%PDF-1.4\n1 0 obj\n<<>>\nendobj\n%%EOF\n"
ZIP = b"PK\x03\x04\x14\x00\x00\x00" + bytes(40)


def png(size=64):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + random.Random(size).randbytes(size)


def b64(data):
    return b64encode(data).decode()


IMAGE_URL = f"data:image/jpeg;base64,{b64(png())}"  # the declared type is wrong


@pytest.fixture
def sent(v3, sim):
    """Asks, and gives the body that the provider accepted."""

    def sent(*parts, thread=None, **fields):
        marker = new_id()
        events = v3.ask([marker, *parts], thread or new_id(), **fields)
        assert events[-1]["metadata"]["status"] == "completed", events[-2]
        return json.dumps(sim.seen(marker)[-1].body, ensure_ascii=False)

    return sent


def test_a_file_is_uploaded_read_listed_and_deleted(server):
    v3, content = V3(server, owner=new_id()), b"<script>DELETED-PAGE</script>"
    file = v3.upload("../résumé; 1.html", content, "text/html")
    path = f"/v3/agent/files/{file['file_id']}"
    assert (file["filename"], file["size_bytes"]) == ("résumé; 1.html", len(content))
    assert v3.http.get(path).json() == file
    assert v3.http.get("/v3/agent/files").json() == {"files": [file]}
    twin = v3.upload("twin", content)
    v3.http.delete(f"/v3/agent/files/{twin['file_id']}").raise_for_status()
    download = v3.http.get(file["url"])
    assert download.content == content
    assert download.headers["Content-Type"].startswith("text/plain")
    assert download.headers["Content-Disposition"].endswith("''r%C3%A9sum%C3%A9%3B%201.html")
    assert v3.http.delete(path).json()["deleted"]
    assert v3.http.get(path).status_code == v3.http.get(file["url"]).status_code == 404
    assert server.files_containing("DELETED-PAGE") == []


@pytest.mark.parametrize(
    ("name", "data", "found"),
    [
        ("photo.txt", png(), ("image/png", "image")),
        ("paper", PDF, ("application/pdf", "document")),
        ("cars.CSV", b"\xef\xbb\xbfBMW,2024\r\n", ("text/csv", "text")),
        ("gifts.png", b"GIFT,12", ("text/plain", "text")),
        ("a.json", b"{}", ("application/json", "text")),
        ("notes.md", ZIP, ("application/zip", "data")),
    ],
)
def test_the_type_comes_from_the_content(v3, name, data, found):
    file = v3.upload(name, data, "image/gif")
    assert (file["content_type"], file["file_type"]) == found


def test_an_empty_or_huge_or_missing_upload_is_refused(v3):
    def status(**request):
        return v3.http.post("/v3/agent/files", **request).status_code

    assert status(files={"file": ("a", b"")}) == 400
    assert status(files={"file": ("a", bytes(8_000_001))}) == 413
    assert status(files={"other": ("a", b"a")}) == 422


def test_files_are_their_owners_alone(v3, server):
    file = v3.upload("a.txt", b"Mine")
    path, stranger = f"/v3/agent/files/{file['file_id']}", V3(server, owner=new_id())
    shared = V3(server, "shared")
    for method, url in ("GET", path), ("GET", file["url"]), ("DELETE", path):
        assert stranger.http.request(method, url).status_code == 404
        assert shared.http.request(method, url).status_code == 403
    assert stranger.post("Read it", attachment_file_ids=[file["file_id"]]).status_code == 404
    assert stranger.http.get("/v3/agent/files").json() == {"files": []}
    assert shared.http.get("/v3/agent/files").status_code == 403
    assert shared.ask("Read it", attachment_file_ids=[shared.upload("a", b"a")["file_id"]])


@pytest.mark.parametrize(
    "model",
    ["sonnet", "openai:default", pytest.param("eyes", marks=needs_vision), "groq:default", "local"],
)
def test_a_model_gets_what_its_capabilities_list_and_nothing_else(v3, sent, model):
    listed = v3.http.get("/v3/agent/capabilities", params={"model_name": model}).json()
    assert listed["capabilities"]["supports_images"] is (model != "groq:default")
    assert listed["capabilities"]["supports_documents"] is (model in ("sonnet", "openai:default"))
    for data, seen in (png(), b64(png())), (PDF, b64(PDF)), ("é,1".encode(), "é,1"), (ZIP, None):
        file = v3.upload("upload", data)
        fields = {"attachment_file_ids": [file["file_id"]], "model_name": model}
        if file["content_type"] in listed["supported_mime_types"]:
            assert seen in sent(**fields)
        else:
            refused = v3.post("Read it", **fields)
            assert (refused.status_code, refused.json()["code"]) == (400, "unsupported_attachment")


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": IMAGE_URL}},
        {"type": "image_url", "image_url": IMAGE_URL},
        {"type": "file", "file": {"file_data": IMAGE_URL, "filename": "a.png"}},
        {"type": "image", "base64": b64(png()), "mime_type": "image/png", "id": "block-1"},
        {"type": "image", "source_type": "base64", "data": b64(png())},
        {"type": "image", "source": {"type": "base64", "data": b64(png())}},
        {"type": "file", "url": IMAGE_URL, "mediaType": "image/png"},
        {"type": "binary", "data": b64(png()), "mimeType": "image/png"},
    ],
)
def test_content_parts_in_each_clients_spelling(sent, part):
    assert f'"media_type": "image/png", "data": "{b64(png())}"' in sent(part)


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"user_input": [{"type": "image", "base64": "not base64!"}]}, 422, "base64"),
        ({"user_input": [{"type": "image_url", "image_url": 3}]}, 422, "needs a `file_id`"),
        ({"attachment_urls": ["data:,"]}, 400, "empty"),
        ({"attachment_urls": ["notes.txt"]}, 400, "not an http"),
        ({"attachment_urls": ["data:,a"] * 21}, 400, "20 files"),
        ({"attachment_file_ids": ["\0"]}, 404, "no file"),
        ({"attachment_urls": ["data:," + "a" * 700_000], "model_name": "eyes"}, 400, "room for"),
    ],
)
def test_a_bad_attachment_is_refused_before_the_run(v3, fields, status, said):
    response = v3.post("Read it", **fields)
    assert response.status_code == status
    assert said in response.json()["detail"]


def test_a_url_is_fetched_once(sent, shop, thread):
    assert "/report.json" in sent(thread=thread, attachment_urls=[f"{shop.url}/report.json"])
    assert "/report.json" in sent(thread=thread)
    assert len(shop.seen("/report.json")) == 1


@pytest.mark.parametrize("stored", [True, False])
def test_a_conversation_outlives_a_switch_to_a_model_without_eyes(v3, sent, thread, stored):
    first = v3.ask("Look", thread if stored else None, attachment_urls=[IMAGE_URL])
    thread = v3.http.get(f"/api/runs/{first[-1]['metadata']['run_id']}").json()["thread_id"]
    assert "cannot read image/png" in sent(thread=thread, model_name="groq:default")
    assert b64(png()) in sent(thread=thread, model_name="openai:default")


def test_a_conversation_outlives_a_deleted_file(v3, sent, thread):
    file_id = v3.upload("a.png", png())["file_id"]
    sent({"type": "file", "file_id": file_id}, thread=thread)
    v3.http.delete(f"/v3/agent/files/{file_id}")
    assert "has been deleted" in sent(thread=thread)


def test_a_conversation_outlives_a_file_that_the_provider_refuses(v3, sim, thread):
    v3.ask("Look", thread, attachment_urls=[IMAGE_URL])
    message = script(Reply("Fine", fault=Fault(status=400, times=1)), text=thread)
    assert text_of(v3.ask(message, thread)) == "Fine"
    assert [b64(png()).encode() in seen.raw for seen in sim.seen(thread)] == [True, False]


@needs_vision
def test_the_newest_files_get_the_room_that_there_is(sent, thread):
    older, newer = b64(png(2_000_000)), b64(png(2_000_001))
    sent({"type": "image", "base64": older}, thread=thread, model_name="eyes")
    body = sent({"type": "image", "base64": newer}, thread=thread, model_name="eyes")
    assert (older in body, newer in body) == (False, True)


def test_a_megabyte_in_twenty_turns_is_stored_once_and_sent_once(v3, server, sent, thread):
    def stored():
        v3.http.delete(f"/v3/agent/files/{v3.upload('a', b'a')['file_id']}")  # empties the WAL
        return sum(file.stat().st_size for file in server.data.rglob("*") if file.is_file())

    image, before = b64(png(2**20)), stored()
    for _ in range(20):
        assert sent({"type": "image", "base64": image}, thread=thread).count(image) == 1
    assert stored() - before < 1.5 * 2**20


def test_a_message_with_a_file_can_be_retried_and_its_file_goes_with_the_thread(v3, server, thread):
    request = {"attachment_urls": ["data:,INLINE-FILE"], "headers": {"Idempotency-Key": thread}}
    first, again = (v3.post("Read it", thread, **request) for _ in range(2))
    assert first.headers["X-Run-Id"] == again.headers["X-Run-Id"]
    assert server.files_containing("INLINE-FILE")
    v3.http.delete(f"/api/sessions/{thread}").raise_for_status()
    assert server.files_containing("INLINE-FILE") == []


def test_a_users_graph_gets_files_inline(server, thread):
    echo = V3(server, agent="mine")
    ids = [
        echo.upload(name, data)["file_id"] for name, data in [("a.zip", ZIP), ("<b>.md", b"# B")]
    ]
    assert json.loads(text_of(echo.ask("", thread, attachment_file_ids=ids))) == [
        {"type": "file", "filename": "a.zip", "base64": b64(ZIP), "mime_type": "application/zip"},
        {"type": "text", "text": '<file name="&lt;b&gt;.md">\n# B\n</file>'},
    ]
