"""The history of a busy year: a grant with its receipt, an end and a clean for each lease, as the daemon writes them."""

import time

YEAR_MS = 365 * 24 * 3600 * 1000
FILE_BYTES = 16 << 20
FIRST_UID, USERS, GPUS, BOOTS = 63000, 20, 8, 12
LEASES_AT_ONCE = GPUS - 1

START = '{{"version":1,"event":"{event}","at":{at},"boot":"{boot:036}","uptime_ms":{uptime},"lease":{lease},'
TENANT = '"uid":{uid},"user":"user{uid}",'
LEASE = TENANT + '"kind":"job","note":"training run {lease}","command":"python3 train.py --seed {lease}",'
GPU = '"gpus":[{{"pci":"0000:0{bus}:00.0","id":"{gpu}"'
RECEIPT = (',"receipt":{{"id":"{gpu}","pci":"0000:0{bus}:00.0","cleaning":"firmware","left_at":{at},"cleaned_at":{at},'
           '"verified_at":{at},"vram_bytes":206141652992,"wipe":{{"vram_bytes":206141652992,"wiped_bytes":205843857408,'
           '"reserved_bytes":297795584,"unwiped_bytes":0,"stranded_bytes":0,"gds_bytes":0,"ended_at":{at},'
           '"took_ms":412}},"vram_own":false,"kernel":"6.12.90+deb12-amd64","firmware":"MEC 177","serial":"692412000117"}}')
FORMATS = {
    "grant": START + '"since_at":{since},' + LEASE + GPU + RECEIPT + "}}]}}\n",
    "end": START + '"since_at":{since},"held_ms":{held},"used_ms":{held},' + LEASE +
           '"exit_status":0,"result":"exited","reason":"its process exited",' +
           GPU + "}}]}}\n",
    "clean": START + TENANT + '"result":"firmware",' + GPU + "}}]}}\n",
}


def lines(leases):
    step, per_boot = YEAR_MS // leases, -(-leases // BOOTS)
    first_at = int(time.time() * 1000) - YEAR_MS
    for boot in range(BOOTS):
        booted_at = first_at + boot * per_boot * step
        for turn in range(per_boot + LEASES_AT_ONCE):
            for event, number in (("end", turn - LEASES_AT_ONCE), ("clean", turn - LEASES_AT_ONCE), ("grant", turn)):
                if 0 <= number < per_boot:
                    yield FORMATS[event].format(
                        event=event, at=booted_at + turn * step, boot=boot, uptime=1 + turn * step, lease=number + 1,
                        since=booted_at + number * step, held=LEASES_AT_ONCE * step, uid=FIRST_UID + number % USERS,
                        gpu=number % GPUS, bus=number % GPUS + 1)


def write(directory, records):
    """Returns the files' paths."""
    paths, pending, size = [], [], 0
    for line in lines(records // len(FORMATS)):
        if size + len(line) >= FILE_BYTES:
            paths.append(directory / f"history.{len(paths) + 1}.jsonl")
            paths[-1].write_text("".join(pending))
            pending, size = [], 0
        pending.append(line)
        size += len(line)
    (directory / "history.jsonl").write_text("".join(pending))
    return [*paths, directory / "history.jsonl"]
