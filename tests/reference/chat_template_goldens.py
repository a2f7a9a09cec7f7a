"""Records how transformers renders our templates, in tests/data/chat_templates.json.

A rendering that fails is recorded as null.
"""

import json
from pathlib import Path

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

OUT = Path(__file__).resolve().parents[1] / "data" / "chat_templates.json"

CHATS = [
    [("user", "Name a fruit")],
    [
        ("system", " Be brief.\n"),
        ("user", "Où est {{ it }}? 🦉"),
        ("assistant", "<think>\nhm\n</think>\n\nHere. "),
        ("user", '<result>"a\\b"</result>'),
    ],
    [("user", "a"), ("user", ""), ("tool", "3"), ("tool", "4")],
]

# Whole templates, in the styles that chat models use. Each is rendered on every chat.
TEMPLATES = [
    # One line, with a default system turn.
    """{% for m in messages %}{% if loop.first and messages[0]['role'] != 'system' %}\
{{ '<go>system\nHelp.<stop>\n' }}{% endif %}\
{{'<go>' + m['role'] + '\\n' + m['content'] + '<stop>'}}\
{% endfor %}{% if add_generation_prompt %}{{ '<go>assistant\n' }}{% endif %}""",
    # A header with a date and optional tools.
    """{{- bos_token }}
{%- if not today is defined %}
    {%- if strftime_now is defined %}
        {%- set today = strftime_now("%Y") | length %}
    {%- else %}
        {%- set today = "never" %}
    {%- endif %}
{%- endif %}
{#- The system turn moves into the header. #}
{%- if messages[0].role == 'system' %}
    {%- set rules = messages[0].content|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "[head]" ~ today ~ " " ~ rules }}
{%- if tools is not none %}{{ tools | tojson(indent=4) }}{% endif %}
{%- for m in messages %}
    {%- if not (m.role == 'tool' or 'calls' in m) %}
        {{- '[' + m.role + ']\\n\\n' + m.content | trim + eos_token }}
    {%- elif m.content is mapping or m.content is iterable %}
        {{- m.content | tojson }}
    {%- endif %}
{%- endfor %}
""",
    # Reasoning is dropped before the last question, which is found by a backward search.
    """{% set state = namespace(searching=true, last=messages|length - 1) %}
{% for m in messages[::-1] %}
  {% if state.searching and m.role == "user" and not(m.content.startswith('<result>')
        and m.content.endswith('</result>')) %}
    {% set state.searching = false %}
    {% set state.last = (messages|length - 1) - loop.index0 %}
  {% endif %}
{% endfor %}
{% for m in messages %}
  {% set text = m.content %}
  {% if '</think>' in text %}
    {% set thought = text.split('</think>')[0].rstrip('\\n').split('<think>')[-1].lstrip('\\n') %}
    {% set text = (thought ~ '|' if loop.index0 > state.last) ~ text.split('</think>')[-1] %}
  {% endif %}
  {% if m.role != 'tool' or messages[loop.index0 - 1].role != 'tool' %}
<{{ m.role }}>
  {% endif %}
  {% generation %}{{ text }}{% endgeneration %}

{% endfor %}
""",
    # Strict alternation.
    """{%- set turns = messages | rejectattr("role", "equalto", "system") | list %}
{{- bos_token }}
{%- for m in turns %}
  {%- if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}
    {{- raise_exception('Turns must alternate.') }}
  {%- endif -%}
  {%- set who = 'model' if m['role'] == 'assistant' else m['role'] -%}
  {%- if m['content'] is string -%}
    {{ "[" + who + "] " + m["content"] | trim + (eos_token if loop.last else "") }}
  {%- endif -%}
{%- endfor -%}""",
]

# Each is rendered on the first chat.
SNIPPETS = r"""
a⏎  {% if true %}⏎  b⏎  {% endif %}⏎  {{ 1 }}⏎ x {% if true %} y{% endif %} ⏎⏎
  {%+ if true +%}⏎a {#- c -#} b⏎	{# c #}⏎c{{- ' ' -}}  d{% endif -%}  ⏎ e
{% raw %}⏎{{ x }} {% if %}⏎  {% endraw %}⏎z { } {{ {'a': {'b': 1}} }}
{{ 'a\tb\x41\u00e9\U0001F989\101\q\'' "c" }} {{ "}}" }}
{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 4 / 2 }} {{ 2 ** 10 }} {{ 2 ** -1 }}
{{ 1 + 2 * 3 - 4 }} {{ 1 ~ 2 * 3 }} {{ -3 | abs }} {{ 7.5 % -2 }} {{ 7.5 // 2 }} {{ true + 1 }}
{{ 1e16 }} {{ 1e15 }} {{ 0.0001 }} {{ 0.00001 }} {{ 0.1 + 0.2 }} {{ -0.0 }}
{{ 1 < 2 < 3 }} {{ 3 > 2 > 2 }} {{ 1 == 1.0 }} {{ 'a' >= 'b' }} {{ [1, 2] < [1, 3] }}
{{ 0 or 'x' }} {{ 1 and [] }} {{ not 1 in [2] }} {{ 'a' not in 'cat' }} {{ 1 in nothing }}
{{ [1, 'a', none, true, (1,), (), {'k': "it's", 2: 'a"\'\n\x00é'}] }} {{ 'ab' * 2 }} {{ 2 * [0] }}
{{ 'héllo'[1] }}{{ 'héllo'[-1] }} {{ 'héllo'[::-1] }} {{ 'héllo'[1:-1:2] }} {{ 'é'[5:] }}|
{{ [1, 2, 3][-9:9] }} {{ [1, 2, 3][2:0:-1] }} {{ [1][4] }}| {{ [[1, 2]].0.1 }} {{ {1: 2}[1] }}
{{ nothing }}|{{ nothing | length }} {{ nothing is none }} {{ none.x is defined }} {{ tools }}
{{ nothing.x }}
{{ 'a' + 1 }}
{{ 1 / 0 }}
{% for x in none %}{% endfor %}
{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = 5 %}{{ x }}{% endfor %}{{ x }}{{ i }}
{% for i in range(9) if i is odd %}{% if i == 3 %}{% continue %}{% endif %}{{ loop.index }}{{ i }}{% if i > 4 %}{% break %}{% endif %}{% endfor %}
{% for c in 'abc' %}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.length }}{{ loop.cycle('-', '+') }}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %}{% for k, (a, b) in {'k': [1, 2]}.items() %}{{ k, a, b }}{% endfor %}
{% set a, b = 1, 2 %}{% set c %} x{{ a }} {% endset %}{% set d | trim | upper %} y {% endset %}{{ b ~ c ~ d }}{% filter upper %}z{% endfilter %}
{% macro f(n, end='!') %}{{ n }}{{ f(n - 1, end=end) if n else end }}{% endmacro %}{{ f(2) }}{{ f(0, '?') + bos_token }}
{% macro f(a) %}{{ a is defined }}{{ g }}{{ i }}{% endmacro %}{% set g = 1 %}{% for i in [7] %}{{ f() }}{% endfor %}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{{ ' a  b\n'.split() }} {{ ' a b c '.split(none, 1) }} {{ 'a,b,'.split(',') }} {{ 'a,b,c'.rsplit(',', 1) }} {{ 'a\r\nb\n\nc'.splitlines() }}
{{ 'éaé'.strip('é') }} {{ '\x1c a\u00a0'.strip() }} {{ 'aaa'.replace('a', 'bb', 2) }} {{ 'éa'.replace('', '-') }} {{ 'éab'.find('b') }} {{ 'aa'.rfind('a') }}
{{ 'straße'.upper() }} {{ 'ΟΔΟΣ'.lower() }} {{ "it's a-b".title() }} {{ "it's a-b" | title }} {{ 'éB' | capitalize }} {{ 'ab'.startswith(('x', 'a')) }} {{ '-'.join(['a', 'b']) }}
{% set d = dict(b=1, a=2) %}{{ d.get('a') }} {{ d.get('z') }} {{ d.get('z', 3) }} {{ d.keys() | list }} {{ d.values() | sum }} {{ d | dictsort }} {{ d | items | list }} {{ d == {'a': 2, 'b': 1} }}
{{ {'é': [1, 2.5, none, true, '<"\n\x01'], 'a': {}} | tojson }} {{ {'b': [1, []], 'a': 2} | tojson(indent=2, sort_keys=true) }}
{{ {1: 'é🦉'} | tojson(ensure_ascii=true, separators=(',', ':')) }}
{{ nothing | default('a') }} {{ '' | d('b') }} {{ '' | default('c', true) }} {{ '4.7' | int }} {{ 'x' | int(3) }} {{ '2' | float }} {{ 5 | string | length }}
{{ messages | map(attribute='role') | map('upper') | join(', ') }} {{ messages | map(attribute='x', default=1) | list }} {{ messages | join(attribute='content') }}
{{ [0, 1, 2, 3] | select | list }} {{ range(5) | reject('gt', 2) | list }} {{ messages | selectattr('role', 'in', ['user']) | first }} {{ 'y' if [] | select }}
{{ ['b', 'A', 'a'] | sort }} {{ [1, 3, 2] | sort(reverse=true) | last }} {{ ['a', 'A', 'b'] | unique | list }} {{ [1, 3] | max }}{{ [1, 3] | min }} {{ 'ab' | reverse }} {{ [1, 2] | reverse | list }}
{{ 'a\n\nb\n' | indent(2) }}|{{ 'a\n\nb' | indent('>', true, true) }} {{ 12 | replace('1', 'x') }} {{ range(5, 0, -2) | list }}
{{ 1 is number }} {{ true is integer }} {{ 1 is true }} {{ 1.0 is float }} {{ 'a' is sequence }} {{ 6 is divisibleby 3 }} {{ 2 is not even }} {{ false is sameas false }} {{ 1 is in([1]) }}
"""  # noqa: E501


def render(template, chat, add_generation_prompt):
    try:
        return render_jinja_template(
            conversations=[[{"role": role, "content": content} for role, content in chat]],
            chat_template=template,
            add_generation_prompt=add_generation_prompt,
            bos_token="<s>",
            eos_token="</s>",
        )[0][0]
    except (TemplateError, TypeError, ZeroDivisionError):
        return None


def main():
    cases = [(template, chat) for template in TEMPLATES for chat in CHATS]
    cases += [(line.replace("⏎", "\n"), CHATS[0]) for line in SNIPPETS.strip("\n").split("\n")]
    records = [
        json.dumps(
            {
                "template": template,
                "chat": chat,
                "prompt": chat != CHATS[2],
                "text": render(template, chat, chat != CHATS[2]),
            },
            ensure_ascii=False,
        )
        for template, chat in cases
    ]
    OUT.write_text("[\n" + ",\n".join(records) + "\n]\n")


if __name__ == "__main__":
    main()
