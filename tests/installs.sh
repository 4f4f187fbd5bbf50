#!/usr/bin/env bash
# Installs the committed tree in each way that a user would, outside the checkout, and uses it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'kill ${server:-} 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"
for name in git wheel client; do python3 -m venv $name; done

# Starts a server from the install $1 on the index $2, and sets $server, $address and $url.
serve() {
    "$1/bin/tonari" serve "$2" --listen 127.0.0.1:0 --http 127.0.0.1:0 2>"$1.log" &
    server=$!
    until grep -qs Serving "$1.log"; do kill -0 $server; sleep 0.1; done
    address=$(awk '/Serving/ {print $NF}' "$1.log")
    url=$(awk '/HTTP at/ {print $NF}' "$1.log")
}

# The machine's own compiler must not be needed.
export CC=false CXX=false
git/bin/pip install --quiet "git+file://$checkout"
git/bin/tonari demo

git clone --quiet "$checkout" source
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
wheel/bin/pip install --quiet dist/tonari-*.whl
wheel/bin/tonari demo
seq 400 | awk 'BEGIN {print "user,key,time"} {print $1 % 30 "," $1 % 23 ",2026-01-01"}' >orders.csv
wheel/bin/tonari train orders.csv shop
wheel/bin/tonari recommend shop 7
wheel/bin/tonari proto | diff - source/proto/tonari/v1/search.proto
if wheel/bin/tonari serve index --grpc-stack native 2>native.log; then exit 1; fi
grep -F '".[native]"' native.log
# Should the extra be there after all, it must have nowhere to go but loopback.
if AWS_ACCESS_KEY_ID=none AWS_SECRET_ACCESS_KEY=none AWS_ENDPOINT_URL=http://127.0.0.1:1 \
    wheel/bin/tonari build s3://bucket/items.parquet index 2>buckets.log; then exit 1; fi
grep -F '".[buckets]"' buckets.log

client/bin/pip install --quiet "git+file://$checkout#subdirectory=client"
if client/bin/pip list | grep -i -e faiss -e gensim; then exit 1; fi
serve wheel source/tests/stored/format-1/plain
client/bin/python - "$address" "$url" <<'PYTHON'
import sys
from tonari import Client

for address in sys.argv[1:]:
    with Client(address) as client:
        first, second = client.most_similar("k1", topn=2)
        assert client.most_similar("k1", topn=1, exclude=first[0]) == [second]
PYTHON
# The wheel must bring every file of the console.
wheel/bin/python - "$url" source/server/tonari_server/console <<'PYTHON'
import sys
from pathlib import Path
from urllib.request import urlopen

url, folder = sys.argv[1], Path(sys.argv[2])
assert urlopen(url).read() == (folder / "index.html").read_bytes()
for file in folder.rglob("*.*"):
    if file.name != "index.html":
        assert urlopen(f"{url}/console/{file.relative_to(folder)}").read() == file.read_bytes()
PYTHON
kill $server

# gensim has no wheel for the newest Python, and all but the demo and fastText must do without it.
micromamba create --quiet --yes --prefix "$work/python" --channel conda-forge python=3.14
python/bin/python -m venv newest
newest/bin/pip install --quiet ./source
newest/bin/python - <<'PYTHON'
import numpy as np

np.save("vectors.npy", np.random.default_rng(0).normal(size=(2_000, 4)))
print(*range(2_000), sep="\n", file=open("keys.txt", "w"))
PYTHON
newest/bin/tonari build vectors.npy index --keys keys.txt
serve newest index
newest/bin/tonari query "$url" 7 --json > page.json
newest/bin/python - <<'PYTHON'
import json

import numpy as np

unit = np.load("vectors.npy")
unit /= np.linalg.norm(unit, axis=1, keepdims=True)
page = json.load(open("page.json"))
assert [int(it["key"]) for it in page["results"]] == np.argsort(-unit @ unit[7])[1:11].tolist()
PYTHON
if newest/bin/tonari demo 2>demo.log; then exit 1; fi
grep "needs gensim" demo.log
echo "Every kind of install works."
