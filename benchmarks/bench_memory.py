"""Memory stays flat in a named session, both processes together."""

import json

from harness import BUILD, TFSH, Row, model, resident, run


def rows():
    client, script = (TFSH, "-s", "benchmark"), BUILD / "rounds.tfsh"
    pid = json.loads(run(*client, "start", model("small"), "--json"))["pid"]
    try:
        run(*client, "queue", "new", "0", "--dtype", "string")
        sizes = []
        for rounds in (2_000, 100_000):
            lines = (f"run x=[[{at},2,3,4]] --raw; enqueue 0 {at:040}; dequeue 0 --raw\n" for at in range(rounds))
            script.write_text("".join(lines))
            run("sh", "-c", '"$@" < "$0" > /dev/null', script, *client)
            sizes.append(resident(pid))
    finally:
        run(*client, "stop")
    yield Row(
        "Memory after 100,000 more runs and enqueue/dequeue pairs",
        sizes[1],
        "after the first 2,000",
        sizes[0],
        1.02,
        "B",
    )
