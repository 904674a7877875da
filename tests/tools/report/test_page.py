import html
import json
import re
import shutil

import numpy as np
import pytest

import rabbet
from rabbet.api.builds import Build
from rabbet.sim.traces.analysis import Analysis
from rabbet.tools.main import main
from rabbet.tools.report.advice import best_changes
from tests.support.browser import browse
from tests.support.tflite_models import Net
from tests.support.traces import NAMES, named_model

TARGET = "ethos-u55-128"

# Uses the page as a reader would, and leaves what it saw in the document.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const cells = () => all("#layers td:nth-child(5)");
const column = () => cells().map((cell) => Number(cell.textContent.replaceAll(",", "")));
const ticks = () => all("#time .across span").map((tick) => tick.textContent);
const heading = all("#layers th button")[4];
const seen = { title: document.title, scripts: document.scripts.length, ticks: ticks() };
seen.names = all("#layers td.name").map((cell) => cell.title);
seen.changes = all("#changes li").length;
seen.dots = all("#front .dot").length;
seen.peaks = all("#time .peak").length;
seen.fetched = performance.getEntriesByType("resource").length;
seen.overflows = document.documentElement.scrollWidth > innerWidth;
heading.click();
seen.descending = column();
heading.click();
seen.ascending = column();
const plot = document.querySelector(".memory"), left = plot.getBoundingClientRect().left;
plot.dispatchEvent(new PointerEvent("pointerdown", { clientX: left + 200, bubbles: true }));
plot.dispatchEvent(new PointerEvent("pointerup", { clientX: left + 300, bubbles: true }));
seen.zoomed = ticks();
const path = all(".track .layer").find((path) => path.dataset.layer.includes("script"));
path.dispatchEvent(new PointerEvent("pointermove", { bubbles: true }));
seen.tip = document.getElementById("tip").textContent;
document.body.appendChild(document.createElement("pre")).textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "model.tflite").write_bytes(named_model(on_cpu=True))
    paths = [str(folder / name) for name in ("model.tflite", "out.tflite", "page.html")]
    assert main(["compile", paths[0], "--target", TARGET, "-o", paths[1], "--report", paths[2]]) == 0
    return folder


def changes_for(compiled, front=()):
    build = Build(compiled)
    return best_changes(build, Analysis(build.trace), compiled.sram, front)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser(folder, tmp_path):
    probed = tmp_path / "probed.html"
    probed.write_text(
        (folder / "page.html").read_text("utf-8").replace("</body>", f"{PROBE}</body>"), "utf-8"
    )
    document = browse(probed, "--window-size=1280,900", "--dump-dom")
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", document)[1]))

    assert (seen["title"], seen["scripts"], seen["fetched"]) == (f"model.tflite on {TARGET}", 2, 0)
    assert seen["names"] == [name.replace("\x1b", r"\x1b") for name in NAMES]
    assert seen["tip"].startswith(NAMES[2])
    assert (seen["changes"], seen["peaks"], seen["overflows"]) == (3, 1, False)
    assert seen["dots"] > 2
    assert seen["ascending"] == sorted(seen["ascending"]) == seen["descending"][::-1]
    assert sum(seen["ascending"]) == rabbet.trace(folder / "out.tflite").cycles
    assert seen["ticks"][0] == "0 cycles" != seen["zoomed"][0]


def test_the_page_needs_nothing_else(folder):
    assert not re.search(r"https?:|src=|url\(|@import", (folder / "page.html").read_text("utf-8"))


def test_run_says_why_a_layer_is_on_the_cpu_and_that_it_has_no_front(folder, tmp_path):
    assert main(["run", str(folder / "out.tflite"), "--report", str(tmp_path / "page.html")]) == 0
    page = html.unescape((tmp_path / "page.html").read_text("utf-8"))
    (layer,) = rabbet.compile(folder / "model.tflite", TARGET).cpu_layers
    assert layer.reason in page
    assert "give --model to see the others" in page


def test_a_model_with_nothing_on_the_npu():
    net = Net()
    model = net.finish(net.convert(net.input((1, 64)), np.float32))
    assert "Get DEQUANTIZE off the CPU" in rabbet.report(rabbet.compile(model, TARGET))


def test_streamed_weights_call_for_faster_flash():
    net = Net()
    compiled = rabbet.compile(net.finish(net.fully_connected(net.input((1, 512)), 64)), TARGET)
    changes = {change.action: change for change in changes_for(compiled)}
    assert changes["Double the bandwidth of flash"].gain == pytest.approx(0.5, abs=0.02)
    assert changes["Prune or cluster the weights of"].layer == compiled.npu_layers[0]


def test_the_budget_that_is_advised_gives_the_gain_that_is_promised():
    net = Net()
    model = net.finish(net.conv(net.conv(net.input((1, 12, 12, 32)), 64, size=3), 32, size=3))
    small, front = rabbet.compile(model, TARGET, optimize="memory"), rabbet.pareto(model, TARGET)
    (change,) = (change for change in changes_for(small, front) if "Allow more SRAM" in change.action)
    larger = rabbet.compile(model, TARGET, sram=int(change.action.split()[-1]))
    assert 1 - larger.cycles / small.cycles == pytest.approx(change.gain, abs=0.02)
