"""The page as a file. tests/browser looks at it in a browser."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from cases import solution
from resampler_oracle import check, fast

HOSTILE = "<img src=x onerror=alert(1)> & '--> \x1b[2J"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_users_text_stays_text_and_nothing_is_fetched():
    def broken(*arguments):
        raise ValueError(HOSTILE + "</pre><script>alert(1)</script>")

    broken.__name__ = "</title>" + HOSTILE
    page = Page(check(broken, cases=3, save_dir=None).to_html())
    assert not {tag for tag, _ in page.tags} & {"img", "script", "iframe", "a"}
    assert [a["href"] for _, a in page.tags if "href" in a or "src" in a] == ["data:,"]
    assert page.text.count("<img src=x onerror=alert(1)> & '-->") >= 3 and "\x1b" not in page.text


def test_a_failure_at_many_heads_and_latents_is_small_and_has_a_pair_of_maps_for_each_head():
    def unscaled(latents, feats, Wq, *rest):
        return fast(latents, feats, Wq * 2, *rest).astype(np.float32)

    sizes = {"n_latents": 64, "n_feats": 40, "heads": 32, "head_width": 4, "cases": 3}
    text = check(unscaled, "float32", arrays=True, save_dir=None, **sizes).to_html()
    labels = [a["aria-label"] for tag, a in Page(text).tags if tag == "svg"]
    assert len(text) < 2_000_000 and len(labels) == 65 and "recovered weights of head 32" in labels


def test_the_command_writes_a_pass_and_leaves_no_old_page_after_an_error(oracle):
    oracle("check", solution(), "--cases", 20, "--html", "report.html")
    text = Page(Path("report.html").read_text()).text
    assert all(words in text for words in ("PASS", "Would have failed", "Not tried", "Sizes"))
    oracle("check", "missing.py", "--html", "report.html", code=2)
    assert not Path("report.html").exists()


@pytest.mark.parametrize("words", [["--html", "index.html"], ["--html", "r.json", "--json", "r.json"]])
def test_a_page_replaces_no_other_file(oracle, words):
    Path("index.html").write_text("<p>mine</p>")
    oracle("check", solution(), "--cases", 3, *words, code=2)
    assert Path("index.html").read_text() == "<p>mine</p>"
