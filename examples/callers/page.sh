#!/bin/sh
# A filtered page, by curl:  sh page.sh http://127.0.0.1:8080
curl --silent --show-error --fail-with-body "$1/tonari.v1.SearchService/MostSimilar" \
  -H 'content-type: application/json' \
  -d '{"query": {"positive": [{"key": "king"}], "exclude": ["kings"], "where": {"kind": "word"}}}'
