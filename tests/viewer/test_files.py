"""A file's page and a session's diff. The files that the shop really edited say what they must give."""

import re

import pytest

from eventlog import map_tool, prune
from tests.code.support import Shop
from tests.viewer.support import call, prompt, result

FIRST = "def total(items):\r\n    return sum(item.price for item in items)\r\n"
ADDED = "TAX = '<b>a quarter</b> of the price'\r\n"


@pytest.fixture(scope="module")
def shop(_served, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("files") / "till", _served[0], None)
    shop.put("notes.txt", "Only on the disk.\n")
    shop.commit()
    shop.ask("Write the till", "till-1").write("till é.py", FIRST)
    shop.ask("Add the tax", "till-2").edit("till é.py", "def total", f"{ADDED}def total", keeps_original=True)
    shop.ask("Write it again", "till-3").write("till é.py", ADDED).write("till é.py", ADDED + FIRST)
    return shop.imported()


def test_each_version_is_saved_byte_for_byte(viewer, shop):
    links = viewer.links("/file", path="till é.py")["/parts/version"]
    saved = [viewer.get("/parts/version", **link) for link in reversed(links) if "at" in link]
    assert [response.text for response in saved] == [FIRST, ADDED + FIRST, ADDED, shop.text("till é.py")]
    assert saved[0].getheader("content-disposition") == "attachment; filename*=UTF-8''till%20%C3%A9.py"
    assert viewer.get("/parts/version", **[link for link in links if "before" in link][-1]).text == FIRST


def test_lines_stand_beside_the_prompt_that_had_written_them_by_then(viewer, shop):
    shown = [link for link in viewer.links("/file", path="till é.py")["/file"] if "at" in link]
    latest, second = (viewer.words("/file", **link).partition("After the edit")[2] for link in (shown[0], shown[2]))
    assert re.search("Add the tax TAX = '<b>a quarter</b>.* Write it again .* def total", latest)
    assert re.search("Add the tax TAX = .* Write the till .* def total", second)


def test_a_path_in_the_address_is_never_read_from_the_disk(viewer, shop, served_log):
    path = str(shop.folder / "notes.txt")
    assert [viewer.get(page, path=path).status for page in ("/file", "/parts/version")] == [404, 404]
    edit = call("1", "Edit", file_path=path, old_string="Never", new_string="Only")
    served_log.append("blind", prompt("Edit it."), edit, result("1", "Done"))
    said = viewer.words("/file", path=path)
    assert "too little of this file" in said
    assert "- Never + Only" in said
    assert "on the disk" not in said + viewer.words("/changes", id="blind")
    assert viewer.get("/parts/version", path=path).status == 404


def test_a_name_that_several_files_have_lists_them(viewer, served_log):
    for path in ("/one/twin.py", "/two/twin.py"):
        served_log.append("twins", call(path, "Write", file_path=path, content="x"), result(path, "Done"))
    assert viewer.links("/file", path="twin.py")["/file"] == [{"path": "/one/twin.py"}, {"path": "/two/twin.py"}]


def test_the_outline_leads_to_a_diff_that_git_can_undo(viewer, shop):
    links = viewer.links("/parts/outline", id="till-2")
    assert "Add the tax TAX" in viewer.words("/file", **links["/file"][0])
    assert "+ TAX = '<b>a quarter</b> of the price' def total" in viewer.words("/changes", **links["/changes"][0])
    shop.git("apply", "--reverse", stdin=viewer.get("/parts/patch", id="till-2").text.encode())
    assert shop.text("till é.py") == FIRST
    shop.put("till é.py", ADDED + FIRST)


def test_a_diff_counts_its_own_lines(viewer, served_log):
    for number, content in enumerate(("one\ntwo\n", "one\nthree\n")):
        served_log.append("redone", call(f"{number}", "Write", file_path="/app/redone.py", content=content))
        served_log.append("redone", result(f"{number}", "Done"))
    assert re.search(r"\+2 −0 Versions .* \+ one \+ three$", viewer.words("/changes", id="redone"))


def test_an_edit_by_a_mapped_tool_has_a_page_and_is_among_the_changes(viewer, served_log):
    served_log.append("mapped", prompt("Save it."), call("1", "stow", where="/app/stowed.txt"), result("1", "Done"))
    map_tool(served_log, "stow", "edit", "where")
    (link,) = viewer.links("/parts/outline", id="mapped")["/file"]
    assert "too little of this file" in viewer.words("/file", **link)
    assert "1 file /app/stowed.txt Edits This change can't be rebuilt" in viewer.words("/changes", id="mapped")


def test_a_file_says_that_pruned_sessions_may_have_changed_it(viewer, served_log):
    for session, path in (("gone", "/app/gone.py"), ("left", "/app/left.py")):
        served_log.append(session, call("1", "Write", file_path=path, content="x"), result("1", "Done"))
    prune(served_log, session="gone")
    assert "were pruned" in viewer.words("/file", path="left.py")
    missing = viewer.get("/file", path="gone.py")
    assert missing.status == 404
    assert "were pruned" in missing.text


def test_an_edit_of_part_of_a_line_is_its_author_until_the_next(viewer, served_log):
    path, text = "/app/limits.py", "RETRIES_MAX = 3\nTIMEOUT_SECONDS = 30\n"
    steps = {"Start": {"content": text}, "Wait longer": ("30", "90"), "Undo": ("90", "30"), "Again": ("30", "90")}
    for number, (asked, step) in enumerate(steps.items()):
        tool, given = ("Edit", {"old_string": step[0], "new_string": step[1]}) if number else ("Write", step)
        made = call(f"part{number}", tool, file_path=path, **given)
        served_log.append("parts", prompt(asked), made, result(f"part{number}", "Done"))
    shown = [link for link in viewer.links("/file", path=path)["/file"] if "at" in link]
    authors = [re.search(r"= 3 (.*) TIMEOUT_SECONDS", viewer.words("/file", **link)) for link in shown[:3]]
    assert [author and author[1] for author in authors] == ["Again", "Undo", "Wait longer"]
