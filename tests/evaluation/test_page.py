"""The report, used in Chromium, and its main paths in Firefox too."""

import json
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

import darkparse
from tests.datasets.samples import write, write_images

pytestmark = pytest.mark.slow

BROWSERS = {"Chromium": ("chromium", "google-chrome"), "Firefox": ("firefox", "firefox-esr")}
EACH_BROWSER = pytest.mark.parametrize("browser", BROWSERS, indirect=True, scope="module")
XL, LITE = (f"data/models/{name}/{name}.cfg" for name in ("yolo-fastest-1.1-xl", "yolo-lite-voc"))
PHONE = 390
FILES = "all('#files li').map((line) => [line.firstChild.textContent, Number(line.lastChild.textContent)])"


class Browser:
    """Each of drive.mjs's actions is a method. An error in the page fails the test."""

    def __init__(self, process):
        self.process = process

    def __getattr__(self, action):
        def act(*given):
            print(json.dumps([action, *given], default=str), file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
            assert not answer["errors"]
            return answer["value"]

        return act

    def visit(self, folder, width=1280):
        self.open((Path(folder).absolute() / "index.html").as_uri(), width)

    def files(self):
        if not self.ask("one('#files').open"):
            self.click("#files summary")
        self.ask("new Promise((done) => setTimeout(done, 100))")
        return dict(self.ask(FILES))


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    if not (npm := shutil.which("npm")):
        pytest.skip("needs Node.js")
    folder = tmp_path_factory.mktemp("driver")
    (folder / "package.json").write_text("{}")
    words = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", "puppeteer-core@24"]
    subprocess.run(words, cwd=folder, check=True)
    return shutil.copy(Path(__file__).with_name("drive.mjs"), folder)


@pytest.fixture(scope="module")
def browser(request, driver):
    name = getattr(request, "param", "Chromium")
    if not (program := next(filter(None, map(shutil.which, BROWSERS[name])), None)):
        pytest.skip(f"needs {name}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", driver, program], **pipes) as process:
        yield Browser(process)


@pytest.fixture(scope="session")
def coco(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("coco")
    darkparse.evaluate(shared / XL, shared / "data/datasets/coco128-val", report=folder)
    return folder


@pytest.fixture(scope="session")
def many(shared, tmp_path_factory):
    """coco128, with each image blurred in six degrees."""
    folder, source = tmp_path_factory.mktemp("many"), shared / "data/datasets/coco128-val"
    shutil.copy(source / "classes.names", folder)
    for path in source.glob("images/*.jpg"):
        labels = source / f"labels/{path.stem}.txt"
        for blur in range(6):
            write(folder / f"{path.stem}_{blur}.txt", labels.read_text() if labels.exists() else "")
            cv2.imwrite(str(folder / f"{path.stem}_{blur}.jpg"), cv2.blur(cv2.imread(str(path)), (blur + 1,) * 2))
    return folder, darkparse.evaluate(shared / XL, folder, report=folder, list_files=True)


@EACH_BROWSER
def test_every_number_leads_to_examples_and_to_all_its_files(browser, many):
    folder, scores = many
    browser.visit(folder)
    browser.click("#files summary")
    # Following hundreds of links at once would run into the browsers' limit on changes to the history.
    visits = browser.ask(f"""all('#matrix a').map((link) => {{
        show(selectionIn(link.hash));
        return [link.hash, Number(link.textContent.replaceAll(',', '')), all('#examples figure img').length, {FILES}];
    }})""")
    names, shown = [*(one.name for one in scores.classes), None], {}
    for link, number, examples, files in visits:
        assert 1 <= examples <= number == sum(count for _, count in files)
        shown[tuple(names[int(one)] for one in re.findall(r"-?\d+", link))] = dict(files)
    assert len(shown) > 200
    assert shown == {
        (cell["label"], cell["prediction"]): {Path(file).name: count for file, count in cell["files"].items()}
        for cell in scores.confusion
    }
    assert (folder / "index.html").stat().st_size < 10e6


def test_detections_without_a_label_are_counted_shown_and_listed(browser, coco):
    browser.visit(coco)
    total = int(browser.ask("one('#unlabelled').textContent").split()[-1])
    browser.click("#unlabelled")
    assert total > 48 and browser.ask("one('#count').textContent") == f"Showing 48 of {total}."
    assert sum(browser.files().values()) == total
    counts = Counter()
    for class_id in browser.ask("all('#class option').slice(1).map((option) => option.value)"):
        browser.select("#class", class_id)
        counts[class_id] = sum(count for _, count in browser.ask(FILES))
        assert bool(counts[class_id]) == bool(browser.ask("all('#examples figure').length"))
    assert counts.total() == total


@EACH_BROWSER
def test_confusions_come_first_and_the_matrix_keeps_its_headings(browser, coco):
    browser.visit(coco)
    first = browser.ask("[one('.lists h3').textContent, one('.lists a').textContent, edges(one('.lists a')).bottom]")
    numbers = browser.ask("all('#matrix a').map((link) => link.ariaLabel)")
    commonest = max(int(label.split()[-1]) for label in numbers if "taken for" in label)
    assert first[0] == "Confusions" and re.fullmatch(f".+ taken for .+ {commonest}", first[1]) and first[2] < 844
    assert all(re.fullmatch(r"\u2068.+(taken for .+|missed|(true|false) positive), \d+", label) for label in numbers)
    browser.click(".lists a")
    assert sum(browser.files().values()) == commonest
    browser.ask("all('#matrix a').at(-1).focus()")
    for heading in ("#matrix thead th:last-child", "#matrix tbody tr:last-child th"):
        browser.ask("one('#confusion .scroll').scrollIntoView(), one('#confusion .scroll').scrollTo(9999, 9999)")
        place = browser.ask(f"edges(one('{heading}'))")
        middle = f"{place['x'] + place['width'] / 2}, {place['y'] + place['height'] / 2}"
        assert browser.ask(f"one('{heading}').contains(document.elementFromPoint({middle}))")


@EACH_BROWSER
def test_on_a_phone_each_mistake_is_large_and_grows(browser, coco):
    browser.visit(coco, PHONE)
    assert browser.ask("document.documentElement.scrollWidth") <= PHONE
    browser.click("#more")
    sizes = browser.ask("""all('#examples figure').map((card) => {
        const longest = () => Math.max(...all('.box', card).flatMap((box) => [edges(box).width, edges(box).height]));
        const before = longest();
        card.firstChild.click();
        return [before, longest()];
    })""")
    before, after = np.array(sizes).T
    assert len(sizes) == 96 and after.min() >= 60 and (after > 1.8 * before).all()


def test_with_tiles_a_crop_has_the_images_own_pixels(browser, grid):
    write_images("set", "a", size=(2000, 1000))
    write("set/a.txt", "1 .5 .5 .01 .02")
    darkparse.evaluate("base.cfg", "set", tile=1000, threshold=0.5, report="out")
    browser.visit("out", PHONE)
    browser.click('#matrix a[href="#label=1&found=-1"]')
    image = browser.ask("one('#examples img').decode().then(() => one('#examples img').naturalWidth)")
    photo, box = (browser.ask(f"edges(one('#examples {part}')).width") for part in (".photo", ".box"))
    assert image * box / photo == pytest.approx(20, abs=0.5) and box > 60


@EACH_BROWSER
def test_by_keyboard_the_focus_follows_and_back_returns(browser, coco):
    browser.visit(coco)
    browser.ask("one('#unlabelled').focus()")
    for _ in range(2):  # Firefox also stops at what scrolls
        if not browser.ask("one('#matrix').contains(document.activeElement)"):
            browser.press("Tab")
    for key in ("ArrowRight", "ArrowLeft", "ArrowDown"):
        browser.press(key)
    cell = browser.ask("document.activeElement.hash")
    assert re.fullmatch("#label=(?!0&).+&found=0", cell)
    browser.press("Enter")
    assert browser.ask("[document.activeElement.id, edges(document.activeElement).top < 200]") == ["selection", True]
    for _ in range(5):  # past Back, the two fields and the files
        browser.press("Tab")
    assert browser.ask("document.activeElement === one('#examples figure button')")
    places = browser.ask("all('#examples figure').map(edges).map(({ top, left }) => [top, left])")
    assert places == sorted(places)
    browser.back()
    focus = browser.ask("{ hash: document.activeElement.hash, ...edges(document.activeElement) }")
    assert focus["hash"] == cell and 0 < focus["top"] < 844
    browser.press("Tab")
    assert browser.ask("one('#scores').contains(document.activeElement)")


def test_a_caption_lies_on_its_own_box(browser, shared, here):
    source = shared / "data/datasets/coco128-val"
    for name in ("images/000000001584.jpg", "labels/000000001584.txt", "classes.names"):
        write(f"set/{name}", (source / name).read_bytes())
    darkparse.evaluate(shared / XL, "set", threshold=0.1, report="out")
    browser.visit("out")
    browser.click("#worst a")
    pairs = browser.ask("all('#whole .box span').map((caption) => [edges(caption), edges(caption.parentElement)])")
    pairs = [(caption, box) for caption, box in pairs if caption["width"]]
    assert len(pairs) >= 2 and browser.ask("all('#examples figure').length")
    for caption, box in pairs:
        assert box["left"] <= caption["left"] < caption["right"] <= box["right"]
        assert box["top"] <= caption["top"] < caption["bottom"] <= box["bottom"]


def test_thresholds_work_where_names_are_digits_and_the_total_has_its_best(browser, shared, cli):
    shutil.copytree(shared / "data/datasets/voc100", "digits", ignore=shutil.ignore_patterns("*.xml", "*.names"))
    model = "-m", shared / LITE, "--names", write("digits/classes.names", "\n".join("+-.0123456789()xyz=/"))
    assert cli("eval", "digits", *model, "--threshold", 0.25, "--report", "out").exit_code == 0
    browser.visit("out")
    assert browser.ask("texts('#classes tfoot td').at(-1)") == "0.664"
    option = shlex.split(browser.ask("one('#thresholds').textContent"))
    assert cli("detect", shared / "data/images/dog.jpg", *model, *option, "--format", "jsonl").exit_code == 0


@EACH_BROWSER
@pytest.mark.parametrize(
    "names",
    [
        ["a-long-name-that-differs-only-at-its-end-" + end for end in "AB"],
        ["\u0645\u06cc\u200c\u0631\u0648\u062f", "自動車"],
        ['</script><b id="x">&amp;$style', "<!--<script>"],
    ],
    ids=["long", "scripts", "markup"],
)
def test_names_are_readable(browser, grid, names):
    write("base.names", "\n".join(names))
    write_images("set", ["b&lt;"])
    write("set/b&lt;.txt", "1 .0625 .125 .125 .25")
    darkparse.evaluate("base.cfg", "set", threshold=0.5, report="out")
    browser.visit("out", PHONE)
    for headings in ("#matrix thead bdi", "#matrix tbody bdi", "#classes bdi"):
        assert browser.ask(f"texts('{headings}')") == names
    is_clipped = "span.scrollWidth > span.clientWidth + 2 || span.scrollHeight > span.clientHeight + 4"
    assert not browser.ask(f"all('th > span').some((span) => {is_clipped})")
    style = "getComputedStyle(one('#matrix thead span'))"
    assert browser.ask(f"[{style}.rotate, {style}.transform, {style}.writingMode]") == ["none", "none", "vertical-rl"]
    browser.click(".lists a")
    caption = re.sub("[\u2068\u2069]", "", browser.ask("one('#examples figcaption').textContent"))
    assert caption == f"{names[1]} taken for {names[0]} (1.00)b&lt;.jpg"


def test_a_classifiers_page(browser, shared, here):
    darkparse.evaluate(
        shared / "data/models/mnist-lenet/mnist-lenet.cfg", shared / "data/datasets/mnist100", report="out"
    )
    browser.visit("out")
    assert browser.ask("[one('.tiles strong').textContent, one('#count').textContent]") == ["96.00%", "Showing 4 of 4."]
