"""Beginnings for a model's own samples. Left alone, a model writes little but English prose."""

from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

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

    Of every five samples two are free, one is code, one a chat or free, and one not in English.
    """
    turn, kind = divmod(number, 5)
    if kind % 2:
        texts = CODE if kind == 1 else LANGUAGES
        return "\n" + texts[turn % len(texts)], False
    if kind == 2 and tokenizer.chat_template:
        chat = [{"role": "user", "content": REQUESTS[turn % len(REQUESTS)]}]
        with suppress(ValueError, TemplateError):  # Not every template can leave a turn open.
            text = tokenizer.apply_chat_template(chat, tokenize=False, continue_final_message=True)
            return text, True
    return "", False
