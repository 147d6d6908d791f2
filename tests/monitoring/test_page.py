"""The live page, in a real browser. Each test leaves a screenshot in build/screenshots."""

import contextlib
import re
import signal
import uuid
from urllib.parse import quote

import pytest

import muster
from support import BUILD, Processes, program, stuck, wait_until
from support.browser import Browser, Page
from support.crowd import Crowd
from support.durable import DurableStore
from support.links import report_checks, report_islands
from support.samples import IN_LOADER, Launchers
from support.security import Secret
from support.web import Site

HTTP = "--http", "127.0.0.1:0"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("output"))
    with contextlib.closing(Browser(processes, tmp_path_factory.mktemp("profile"))) as browser:
        yield browser
    processes.reap()


def keep_screenshot(page, name):
    (BUILD / "screenshots").mkdir(exist_ok=True)
    (BUILD / f"screenshots/{name}.png").write_bytes(page.screenshot())


@pytest.fixture
def page(browser, request):
    with contextlib.closing(Page(browser)) as page:
        yield page
        keep_screenshot(page, request.node.name)
        assert page.faults == []


def test_a_stopped_rank_a_killed_node_and_crossed_barriers_are_named(processes, store, site, page):
    for set_up in (stuck.stopped_rank, stuck.killed_node, stuck.crossed_barriers):
        set_up(processes, store)

    page.visit(f"{site.url}/#stopped")
    page.wait_for(".headline", 'barrier "step"', "rank 3", "node1", "stopped")
    assert re.fullmatch(r"node1 rank 3 · stopped · pid \d+", *page.texts(".culprits li"))
    assert page.texts(".cell") == ["… 0", "… 1", "… 2", "‖ 3"]
    page.wait_for("#events li", "stopped", "rank 3")

    page.click("a[href='#killed']")
    page.wait_for(".headline", "ranks 2-3", "node1", "disconnected")
    page.wait_for(".host.trouble", "node1 disconnected ⊘ 2 ⊘ 3")

    page.click("a[href='#crossed']")
    page.wait_for(".diagnosis", "DEADLOCK", "rank 2", 'barrier "save"', 'barrier "eval"')
    assert page.texts(".cell.deadlocked") == ["⇄ 2"]
    assert len(page.texts("#panels .rows li")) == 2

    culprit = 'muster_job_culprit{muster_job="stopped",diagnosis="stuck",host="node1",'
    assert site.metrics()[f'{culprit}condition="stopped"}}'] == 1
    assert all(url.startswith(f"{site.url}/") for url in page.requested)


def test_it_follows_a_job_from_before_its_start(store, site, page):
    page.visit(site.url)
    page.wait_for("#blank", "No jobs yet")
    with Crowd(store, "small", hosts=2, each=4) as crowd:
        crowd.open_mesh("dp=2,pp=2,tp=2")
        page.wait_for(".mesh", "dp=2,pp=2,tp=2")
        assert page.texts("#legend > span") == ["▸8 at work"]
        assert page.texts(".headline") == ["No sign of trouble."]
        page.evaluate("getSelection().selectAllChildren(document.querySelector('.host b'))")
        crowd.arrive("step", absent=[6])
        page.wait_for("#legend", "7 waiting")
        page.wait_for("#panels li", "barrier step", "rank 6")
        assert page.evaluate("getSelection().toString()") == "node0"
        assert sum("formed" in event for event in page.texts("#events b")) == 1


def test_it_shows_a_job_that_forms_is_held_and_fails(processes, store, site, page):
    steps = [["pause"]] * 4
    first = stuck.start_node(processes, store, "job", steps, 0)
    page.visit(site.url)
    page.wait_for(".diagnosis", "the join has waited")
    page.wait_for("#panels li", "node0 joining")
    assert page.texts("#map") == []
    job = stuck.Job("job", [first, stuck.start_node(processes, store, "job", steps, 1)])
    job.signal_rank(3, 0)
    store.ctl("hold", "job")
    page.wait_for(".diagnosis", "HELD", "No lease or deadline ends")
    store.ctl("release", "job")
    job.signal_rank(3, signal.SIGKILL)
    page.wait_for(".diagnosis", "FAILED", "rank 3", "node1", "SIGKILL")
    page.wait_for(".cell.lost", "3")


def test_a_damaged_job_comes_first_with_its_remedy(processes, tmp_path, page):
    with contextlib.closing(DurableStore(processes, tmp_path / "data", *HTTP)) as store:
        for job in "fine", "hurt":
            store.ctl("--job", job, "set", "key", f"{job} value")
        store.stop()
        journal = store.folder / "journal.db"
        journal.write_bytes(journal.read_bytes().replace(b"hurt value", b"hurt VALUE"))
        store.start()
        page.visit(Site(store).url)
        page.wait_for(".diagnosis.bad", "DAMAGED", "storectl salvage")


def test_a_flood_of_events_is_summed_up_once(store, site, page):
    with Crowd(store, "job", hosts=12) as crowd:
        page.visit(site.url)
        for host in range(9):
            crowd.unplug(host)
        page.wait_for("#events li", "disconnected and 1 more")
        assert sum("disconnected and" in event for event in page.texts("#events li")) == 1


@pytest.mark.parametrize(("hosts", "scheme"), [(512, "light"), (16_384, "dark")])
def test_one_bad_host_stands_out_of_a_large_job(start_store, page, hosts, scheme):
    # Over TCP, the kernel would spend seconds on finding this many free ports.
    store = start_store(*HTTP, listen=[f"unix:@{uuid.uuid4()}"], musterd=program("musterd"))
    bad = range(300 * 8, 301 * 8)
    with Crowd(store, "llama", hosts) as crowd:
        crowd.open_mesh(f"dp={hosts // 8},pp=8,tp=8")
        crowd.arrive("step", absent=bad)
        crowd.unplug(300)
        page.prefer(scheme)
        page.visit(Site(store).url)
        page.wait_for(".culprits li", "node300", "ranks 2400-2407", "disconnected")
        page.wait_for("#legend", "⊘8 disconnected", f"…{hosts * 8 - 8:,} waiting")
        assert page.texts(".host b") == ["node300"]
        marked = "[...document.querySelectorAll('.strip .disconnected')].map(e => e.title)"
        assert "pp 4: disconnected" in page.evaluate(marked)

        keep_screenshot(page, f"{hosts * 8} ranks")

        # All of it is in the window, and the host's badge can be seen at any scale.
        assert (
            page.evaluate("document.querySelector('canvas').getBoundingClientRect().bottom") < 900
        )
        assert pixels_in_colour(page, "disconnected") > 120

        page.click("canvas")
        (clicked,) = page.texts(".host b")
        assert page.texts("figcaption")[0].startswith(f"{clicked} · ")
        page.type("#find", "4095")
        assert page.texts(".host b") == ["node511"]
        store.kill()


def pixels_in_colour(page, state):
    return page.evaluate(f"""(canvas => {{
        const colour = getComputedStyle(canvas).getPropertyValue("--{state}");
        const wanted = parseInt(colour.slice(1), 16);
        const {{data}} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const view = new DataView(data.buffer);
        let count = 0;
        for (let at = 0; at < data.length; at += 4) count += view.getUint32(at) >>> 8 === wanted;
        return count;
    }})(document.querySelector("canvas"))""")


def test_hostile_names_stay_text_and_fit_a_phone(store, site, worlds, page):
    name = '<img src=x onerror="document.title=1">&amp;#%\u202e' + "W" * 150
    shown = name.replace("\u202e", r"\u202e")
    ranks = worlds(2, job=name, hosts=[name, "</b><script>1</script>"])
    ranks[1].abort(name)
    store.ctl("set", "--job", b"\xff", "key", "value")
    page.resize(390, 844)
    page.visit(f"{site.url}/#%FF")
    page.wait_for("#title h1", r"\xff")
    page.visit(f"{site.url}/#{quote(name, safe='')}")
    page.wait_for("#title h1", shown)
    assert set(page.texts(".host b")) == {shown, "</b><script>1</script>"}
    page.wait_for(".diagnosis", "<img src=x")
    assert page.evaluate("document.querySelectorAll('body img, body script').length") == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_stuck_collective_shows_its_culprits_stack_and_a_failure_its_traceback(store, site, page):
    hostile = '<img src=x onerror="document.title=1">' + "W" * 150
    frame = f"/work/{hostile}.py:1 in <script>"
    with Launchers(store) as job:
        job.hang(3, [frame, *IN_LOADER])
        page.resize(390, 844)
        page.visit(site.url)
        page.wait_for(".headline", 'all_reduce 41 of group "dp"', "which is at <img src=x")
        assert page.texts(".culprits li") == ["node1 rank 3 · busy · pid 1003"]
        assert page.texts(".stack pre div") == [frame, *IN_LOADER]
        assert page.evaluate("document.querySelectorAll('body img, body script').length") == 1
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        keep_screenshot(page, "stack")

        job.report(lambda rank: job.in_collective(size=f"{8 if rank else 4} Float"))
        page.wait_for(".diagnosis.bad", "MISMATCH", "rank 0 (node0) entered all_reduce of 4 Float")
        assert any('diagnosis="mismatch",host="node0"' in series for series in site.metrics())

        job.fail(3, f"Traceback\n{hostile}\x1b\n")
        page.wait_for(".traceback", "Traceback", rf"{hostile}\x1b")
        assert page.evaluate("document.querySelectorAll('body img, body script').length") == 1


def test_it_says_when_it_has_lost_the_store_and_recovers(start_store, store, site, page):
    muster.join(store.addr, "before", 1).leave()
    page.visit(site.url)
    page.wait_for("#title h1", "before")
    store.kill()
    page.wait_for("#lost", "No status from the store", "how things stood")
    assert page.texts("#link") == ["OFFLINE"]
    assert page.texts("#title h1") == ["before"]

    start_store("--http", site.url.removeprefix("http://"))
    page.wait_for("#blank", 'no job named "before"')
    wait_until(lambda: page.texts("#link, #lost") == ["LIVE"])


def test_it_asks_for_a_token_and_keeps_it_out_of_urls(start_store, page, tmp_path):
    secret = Secret(tmp_path / "secret")
    store = start_store(*HTTP, "--token-file", secret.path, "--log-level=debug")
    for job in ("mine", "theirs"):
        muster.join(store.addr, job, 1, token=secret.text).leave()
    page.visit(Site(store).url)
    page.wait_for("#login", "asks for a token")
    page.type("#token", "wröng")
    page.click("#login button")
    page.wait_for("#refusal", "token")

    page.type("#token", token := secret.token("mine", "--read-only"))
    page.click("#login button")
    page.wait_for("#jobs", "mine")
    assert page.texts("#jobs b") == ["mine"]
    assert token not in f"{page.requested} {page.evaluate('location.href')} {store.log}"
    page.wait_for("#forget")
    page.click("#forget")
    page.wait_for("#login", "asks for a token")


def test_a_site_that_points_its_name_at_loopback_sees_nothing(store, site, page):
    muster.join(store.addr, "secret", 1).leave()
    page.visit(site.url.replace("127.0.0.1", "rebound.test"))
    page.wait_for("#lost", "use localhost")
    assert page.texts("#jobs") == []


def test_the_links_of_four_nodes_are_figures_that_follow_new_reports(store, site, page):
    with Crowd(store, "job", 4, each=1) as crowd:
        report_islands(crowd, 4, [lambda rank: rank % 2])
        page.visit(site.url)
        page.wait_for(".figures tr", "rank 0, node0 1 GB/s 10 GB/s ~1 GB/s")
        report_checks(crowd, ["node0", "<b>spare</b>"], {0: 0})
        page.wait_for("#links .lists tr", "node0 ↔ <b>spare</b> broken")
        assert page.texts("td.broken") == ["broken"] * 2
        page.resize(1440, 1300)


def test_one_bad_link_among_4096_can_be_seen_and_pointed_at(store, site, page):
    with Crowd(store, "job", 64, each=64) as crowd:
        report_islands(crowd, 4096, [lambda rank: rank // 256, lambda rank: rank // 1024 % 2])
        report_checks(crowd, [f"node{i}" for i in range(4096)], {1000: 0, 2048: 10**8})
        page.resize(1440, 2200)
        page.visit(site.url)
        page.wait_for("#links .lists tr", "node1000 ↔ node1001 broken")
        pixel = "[...document.querySelectorAll('.heat canvas')][1].getContext('2d').getImageData"
        at = 1000 // 32 * 8 + 4
        assert page.evaluate(f"[...{pixel}({at}, {at}, 1, 1).data]") == [214, 43, 57, 255]
        page.click("#links section:last-child canvas")
        page.wait_for(".heat figcaption", "node2048 to node2079: 100 MB/s")
