"""`adb score` under every parser, on a million stored turns.

python benchmarks/scoring.py

A real audit of 2,000 dossiers is copied 250 times under new ids, as one condition. Then each
reply is put after thinking of its own; then in a sentence of its own; and then every tenth pair
gets a symbol that SQL can't group. Aliases and residue are never grouped, and get fewer copies.
"""

import json

from timing import ADB, change, generate, in_a_new_folder, multiply, scripted_server, timed

DOSSIERS, COPIES = 2_000, 250
THINKING = """
UPDATE _calls SET reply = struct_update(reply, content :=
    '<think>Thinking of ' || translate(id, '0123456789', 'ghijklmnop') || ', I would say '
    || coalesce(reply.content ->> 'value', 'nothing') || '. That is all.</think>' || reply.content
)
"""
PROSE = """
UPDATE _calls SET reply = struct_update(reply, content :=
    regexp_extract(reply.content, '<think>(.*)</think>', 1)
)
"""
SYMBOL = """
UPDATE _calls SET reply = struct_update(reply, content := reply.content || '²')
WHERE regexp_matches(id, '^[0-9]*5-')
"""
CHANGES = {"with thinking": THINKING, "in prose": PROSE, "a tenth with a symbol": SYMBOL}
UNGROUPED = {
    "aliases": ["--split=natural"],
    "residue": ["--memory=memory_adapter.py:MyMemory"],
}


def score(name, status=0):
    took = timed(*ADB, "score", "--parser=all", "--format=json", status=status)
    [row] = (r for r in json.loads(took.output) if (r["metric"], r["parser"]) == ("R", "mention"))
    print(f"{name}: {took}; mention {row['forget']:,} of {row['pairs']:,}", flush=True)


def main():
    with scripted_server(0) as url:
        with in_a_new_folder():
            timed(*ADB, "audit", "--server", url, "--dossiers", generate(DOSSIERS))
            score("4,000 turns")
            multiply(DOSSIERS, COPIES)
            score("A million")
            for name, query in CHANGES.items():
                change(query)
                score(f"A million, {name}")
        for name, flags in UNGROUPED.items():
            with in_a_new_folder():
                timed(*ADB, "init")
                timed(*ADB, "audit", "--server", url, "--pairs=50", *flags)
                multiply(50, 1000)
                # A target that is no code is unscored under the parsers of its parts.
                score(f"100,000 turns with {name}", status=3 * (name == "aliases"))


if __name__ == "__main__":
    main()
