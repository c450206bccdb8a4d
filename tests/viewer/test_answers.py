import pytest
from markupsafe import escape

from eventlog.web.answers import markdown


@pytest.mark.parametrize(
    "text",
    [
        "Edit __init__.py and __main__.py",
        "2*3*4 = 24",
        "SELECT *, count(*) FROM t",
        "count(*), sum(*)",
        "- old\n+ new",
        "src/**/*.py and tests/**/*.py",
        "*.py or src/*.js",
        "| a | b |\n|-|-|\n| `ls | wc` | dropped |",
        "```rm -rf build\n```",
        ">= 3 retries are needed",
        "Limits:\n\n- >= 3\n- > 50 rows",
        ">>> import os",
        "> " * 25 + "deep",
        '{\n  "plan": [\n    "<b>"\n  ]\n}',
    ],
)
def test_what_markdown_would_change_is_shown_as_written(text):
    assert escape(text) in markdown(text)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**Done:** it *works*.", "<strong>Done:</strong> it <em>works</em>."),
        ("***`cart.py`***", "<em><strong><code>cart.py</code></strong></em>"),
        ("这是**重点**内容", "<strong>重点</strong>"),
        ("> Quoted, and x >= 3", "<blockquote>\n<p>Quoted, and x &gt;= 3"),
        ("1. one\n7. seven", '<li value="7">seven</li>'),
        ("| a |\n|--:|\n| 1 |", "<td>1</td>"),
        ("```python\nx < 1\n```", ">x &lt; 1\n</code></pre>"),
    ],
)
def test_the_rest_is_set(text, html):
    assert html in markdown(text)
