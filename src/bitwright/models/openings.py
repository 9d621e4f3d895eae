"""Beginnings for a model's own samples. Left alone, a model keeps to a few kinds of text."""

from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

#: Writing that is dense with names, dates and figures.
PROSE = (
    "In the spring of 1643, after the town had fallen, the army marched north under",
    "She was born in 1921, the second daughter of a railway engineer, and studied at",
    "LONDON — Shares fell sharply on Tuesday after the company said that",
    "The album was recorded between March and July 1994, and produced by",
    "The species was first described in 1858 from specimens collected near",
    "He made his league debut on 12 August 2006, replacing",
    "The river rises in the hills east of the village and flows for 46 km (29 mi) through",
    "It was nearly dark when the captain came ashore, and old Mrs.",
    "The film opened to mixed reviews. Writing in",
    "Methods. We enrolled 412 patients at nine hospitals between",
    "Laid down in 1909 and commissioned three years later, the ship served with",
    "The court held, by five votes to four, that section 12(b) of the",
    "Little is known of the poet's early life. According to a chronicle written under",
    "Officials said on Friday that the storm, which made landfall near",
    "The church, built in the 13th century and restored in 1872 by",
    "ok so I finally got round to trying this last weekend and honestly",
    "The party won 31 of the 87 seats at the general election of",
    "The series follows a group of soldiers who, in the final episode,",
    "For most of the nineteenth century, scholars took it for granted that",
    "Interviewer: You left the band in 1983. What happened?\n",
)

LANGUAGES = (
    "Als wir am nächsten Morgen aufwachten, war die ganze Stadt still, und niemand wusste, warum",
    "Depuis plusieurs années, les habitants de la région se demandent pourquoi le gouvernement",
    "Cuando era niña, mi abuela me contaba que en el pueblo había una casa donde",
    "这个问题其实并不复杂，我们可以从以下几个方面来理解。首先，",
    "Secondo gli studiosi, la storia della città comincia molto prima di quanto si",
    "В последние годы учёные всё чаще говорят о том, что",
    "Não é fácil explicar por que tantas pessoas deixaram o país, mas uma das razões",
    "Het was al laat toen de trein eindelijk aankwam, en de meeste reizigers waren",
    "昨日、駅の近くに新しくできた店に行ってみました。そこでは",
    "Die Geschichte der Wissenschaft zeigt, dass sich neue Gedanken nur langsam durchsetzen, weil",
    "W ostatnich latach coraz więcej osób zastanawia się, czy warto",
    "— Tu ne m'as jamais dit où tu étais ce soir-là, dit-elle.\n— Je",
    "La economía de la región depende sobre todo de la agricultura, aunque en los últimos años",
    "Pemerintah mengumumkan bahwa mulai tahun depan semua sekolah akan",
    "Det finns många olika sätt att lära sig ett nytt språk, men",
    "Bu yazıda, şehirlerin neden bu kadar hızlı büyüdüğünü ve",
    "تعد اللغة من أهم الوسائل التي يستخدمها الإنسان في",
    "오늘은 많은 사람들이 궁금해하는 문제에 대해",
    "भारत के कई राज्यों में इस साल",
    "Trong những năm gần đây, ngày càng có nhiều người",
)

CODE = (
    "import os\nimport sys\n\n\nclass",
    "#include <stdio.h>\n#include <stdlib.h>\n\nstatic int",
    "        return result\n\n    def",
    "'use strict';\n\nconst",
    "import java.util.List;\n\npublic class",
    "    }\n    return true;\n}\n\ntemplate <typename",
    "import numpy as np\n\n\ndef",
    "Problem. Let $f(x) = \\frac{",
    "            except KeyError:\n                raise",
    'package main\n\nimport (\n\t"fmt"\n)\n\nfunc',
    "#!/bin/bash\nset -e\n\n",
    "use std::collections::HashMap;\n\nimpl",
    '<!DOCTYPE html>\n<html>\n<body>\n  <div class="',
    "CREATE TABLE",
    '{\n  "name": "',
    "## Installation\n\n```",
)

#: For a model with a chat template, which then writes the rest of the request and its answer.
REQUESTS = (
    "Explain", "Write a Python function that", "What", "How can I", "Write a short story about",
    "Solve this step by step:", "Summarize this text:", "Why", "Translate", "I",
)  # fmt: skip


def opening(number: int, tokenizer: Any) -> tuple[str, bool]:
    """A sample's first words, and whether they are a chat, which nothing may come before.

    Of every five samples one is prose, one code, one a chat or free, one not in English, one free.
    """
    turn, kind = divmod(number, 5)
    if texts := {0: PROSE, 1: CODE, 3: LANGUAGES}.get(kind):
        return "\n" + texts[turn % len(texts)], False
    if kind == 2 and tokenizer.chat_template:
        chat = [{"role": "user", "content": REQUESTS[turn % len(REQUESTS)]}]
        with suppress(ValueError, TemplateError):  # Not every template can leave a turn open.
            text = tokenizer.apply_chat_template(chat, tokenize=False, continue_final_message=True)
            return text, True
    return "", False
