"""The HTML report in Chromium. It leaves screenshots in build/browser, to be looked at."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from misjudged import KERNELS
from resampler_oracle import check, fast

SHOTS = Path(__file__).parents[2] / "build" / "browser"
HOSTILE = "</title></pre><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
# The least contrast, by WCAG's formula, between any text and the nearest background behind it.
LEAST_CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(x => x / 255)
    .map(x => x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4)
    .reduce((sum, x, i) => sum + x * [0.2126, 0.7152, 0.0722][i], 0.05);
  const own = e => getComputedStyle(e).backgroundColor;
  const behind = e => own(e) == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : own(e);
  return Math.min(...[...document.querySelectorAll("main *")].filter(e => e.innerText).map(e => {
    const ratio = light(getComputedStyle(e).color) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def raises(*arguments):
    raise ValueError(HOSTILE)


def scales_wrongly(latents, feats, Wq, *rest):
    return fast(latents, feats, 8 * Wq, *rest)


raises.__name__ = HOSTILE
online_softmax = KERNELS["wide heads take a tiled path that never rescales"][0]
online_softmax.__name__ = "tiled_attention"
REPORTS = {
    "failure": lambda: check(online_softmax, "float32", arrays="torch", save_dir=None),
    "model": lambda: check(
        scales_wrongly, "float32", arrays=True, save_dir=None, preset="ip-adapter-plus", cases=3
    ),
    "pass": lambda: check(fast, "float32", arrays=True, cases=200),
    "hostile": lambda: check(raises, cases=5, save_dir=None),
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.mark.parametrize("name", REPORTS)
def test_the_page_is_legible_and_stands_alone(browser, name):
    SHOTS.mkdir(exist_ok=True)
    file = SHOTS / f"{name}.html"
    file.write_text((report := REPORTS[name]()).to_html())
    assert file.stat().st_size < 2_000_000
    for scheme, width in (("light", 1000), ("dark", 1000), ("light", 380)):
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 700})
        requests = []
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(file.as_uri())
        assert requests == [file.as_uri()] and page.evaluate("window.ran") is None
        assert page.inner_text("h1").startswith(report.verdict.upper())
        assert name != "hostile" or HOSTILE in page.inner_text("h1")
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(picture.bounding_box()["height"] > 40 for picture in page.query_selector_all("svg"))
        page.screenshot(path=SHOTS / f"{name}-{scheme}-{width}.png", full_page=True)
